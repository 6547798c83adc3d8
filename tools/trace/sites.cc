#include "trace/sites.h"

#include <algorithm>
#include <array>

namespace cucache::trace {
namespace {

constexpr std::size_t kFramesInAName = 3;
constexpr std::string_view kGradients = "torch::autograd::generated::";

// How well a frame tells users where they are; the best kind names a stack.
int Rank(std::string_view frame) {
  if (IsGeneratedFrame(frame)) return -1;
  if (IsPythonFrame(frame)) return IsLibraryFrame(frame) ? 2 : 3;
  return IsLibraryFrame(frame) ? 0 : 1;
}

// Drops what lies in angle brackets and parentheses, at any depth.
std::string WithoutArguments(std::string_view name) {
  std::string plain;
  int depth = 0;
  for (const char c : name) {
    if (c == '<' || c == '(') {
      ++depth;
    } else if (c == '>' || c == ')') {
      if (--depth < 0) return std::string(name);
    } else if (depth == 0 && !(c == ':' && plain.empty())) {
      plain += c;
    }
  }
  if (const std::size_t at = plain.find("::::"); at != std::string::npos) {
    plain.erase(at, 2);  // What an anonymous namespace leaves.
  }
  return depth != 0 || plain.empty() ? std::string(name) : plain;
}

}  // namespace

std::vector<std::string_view> FramesOf(const Trace& trace,
                                       std::uint32_t stack) {
  std::vector<std::string_view> frames;
  for (; stack != 0; stack = trace.stacks[stack].caller) {
    frames.emplace_back(trace.frames[trace.stacks[stack].frame]);
  }
  return frames;
}

bool IsPythonFrame(std::string_view frame) {
  // A notebook's cell or a script on standard input has no file: "<stdin>:3".
  return frame.find(".py:") != std::string_view::npos ||
         (frame.starts_with('<') && frame.find(">:") != std::string_view::npos);
}

bool IsGeneratedFrame(std::string_view frame) {
  if (frame.starts_with("<eval_with_key>")) return true;
  // Wherever its cache is, Inductor names a file by "c" and a hash in base 32.
  constexpr std::size_t kHashedName = 52;
  const std::size_t end = frame.find(".py:");
  if (end == std::string_view::npos) return false;
  const std::size_t start = frame.find_last_of("/\\", end) + 1;
  const std::string_view name = frame.substr(start, end - start);
  return frame.find("torchinductor_") < start ||
         (name.size() == kHashedName && name[0] == 'c' &&
          name.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") ==
              std::string_view::npos);
}

bool IsLibraryFrame(std::string_view frame) {
  constexpr std::array kFolders{"-packages", "/lib/python", "\\lib\\",
                                "\\Lib\\",   "/torch/",     "<frozen "};
  constexpr std::array kNamespaces{
      "std::", "__",       "cucache::",    "thrust::",
      "cub::", "rmm::",    "cuda::",       "c10::",
      "at::",  "??",       "torch::",      "_start",
      "clone", "pthread_", "start_thread", "execute_native_thread"};
  if (IsGeneratedFrame(frame)) return true;
  if (IsPythonFrame(frame)) {
    return std::any_of(kFolders.begin(), kFolders.end(), [&](auto folder) {
      return frame.find(folder) != std::string_view::npos;
    });
  }
  // These name the operator whose gradient is being computed.
  if (frame.starts_with(kGradients))
    return frame.find("::apply(") == std::string_view::npos;
  // A template's name follows its return type.
  const std::string plain = " " + WithoutArguments(frame);
  return plain.find("[libc.so") != std::string::npos ||
         plain.find("[libstdc++") != std::string::npos ||
         std::any_of(kNamespaces.begin(), kNamespaces.end(), [&](auto prefix) {
           return plain.find(std::string(" ") + prefix) != std::string::npos;
         });
}

std::string ShortFrame(std::string_view frame) {
  if (!IsPythonFrame(frame)) {
    if (frame.starts_with(kGradients)) frame.remove_prefix(kGradients.size());
    // cucache's recorder ends a frame with its module and offset.
    const std::size_t place = frame.rfind(" [");
    return WithoutArguments(frame.ends_with(']') ? frame.substr(0, place)
                                                 : frame);
  }
  const std::size_t file = frame.find(".py:");
  if (file == std::string_view::npos) return std::string(frame);
  return std::string(frame.substr(frame.find_last_of("/\\", file) + 1));
}

std::string SiteName(const Trace& trace, std::uint32_t site) {
  const std::vector<std::string_view> frames =
      FramesOf(trace, trace.tag_stacks[site]);
  std::vector<int> ranks(frames.size());
  std::transform(frames.begin(), frames.end(), ranks.begin(), Rank);
  const auto best = std::max_element(ranks.begin(), ranks.end());
  std::string path;
  for (std::size_t i = 0, named = 0; i < frames.size(); ++i) {
    if (ranks[i] != *best || named == kFramesInAName) continue;
    if (*best < 0) return "code from torch.compile";
    path += (named++ == 0 ? "" : " ← ") + ShortFrame(frames[i]);
  }
  // A snapshot's tag is its innermost frame.
  const std::string& tag = trace.tags[site];
  if (path.starts_with(tag)) return path;
  return path.empty() ? tag : tag + ": " + path;
}

std::uint32_t Namesakes::Of(std::uint32_t site) {
  const auto [entry, is_new] = by_site_.try_emplace(site);
  if (is_new) {
    entry->second =
        by_name_.try_emplace(SiteName(trace_, site), site).first->second;
  }
  return entry->second;
}

std::string Shortened(std::string_view text, std::size_t longest) {
  if (text.size() <= longest) return std::string(text);
  while (longest > 0 && (text[longest] & 0xC0) == 0x80) --longest;
  return std::string(text.substr(0, longest)) + "...";
}

}  // namespace cucache::trace
