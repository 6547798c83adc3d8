#include "trace/read/snapshot_frames.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "trace/sites.h"

namespace cucache::trace {
namespace {

// The frames that take the stack, and the allocator's, end every stack.
bool IsTheRecorders(std::string_view name) {
  constexpr std::array kNames{"torch::unwind::", "torch::CapturedTraceback::",
                              "gather_with_cpp", "CUDACachingAllocator::"};
  return std::any_of(kNames.begin(), kNames.end(), [&](auto part) {
    return name.find(part) != std::string_view::npos;
  });
}

}  // namespace

const SnapshotFrames::Origin& SnapshotFrames::Read(Pickle::Value list) {
  std::span<const Pickle::Value> stack = pickle_.List(list);
  const auto [entry, is_new] =
      origins_.try_emplace(stack.empty() ? nullptr : stack.data());
  Origin& origin = entry->second;
  if (!is_new) return origin;
  stack =
      stack.first(std::min<std::size_t>(stack.size(), StackNode::kMaxDepth));
  const Frame* named = nullptr;
  for (auto value = stack.rbegin(); value != stack.rend(); ++value) {
    const Frame& frame = Find(*value);
    if (!frame.index) continue;
    origin.stack = sites_.Stack(origin.stack, *frame.index);
    if (!frame.tag.empty() && (frame.own || !named || !named->own)) {
      named = &frame;
    }
  }
  if (named != nullptr) origin.tag = named->tag;
  return origin;
}

const SnapshotFrames::Frame& SnapshotFrames::Find(Pickle::Value value) {
  constexpr std::size_t kMaxName = 500;
  const auto [entry, is_new] = frames_.try_emplace(
      value.type == Pickle::Value::kDict ? value.payload + 1 : 0);
  Frame& frame = entry->second;
  if (!is_new) return frame;
  const std::string_view file =
      pickle_.Text(pickle_.Field(value, "filename")).substr(0, kMaxName);
  const std::string_view name =
      pickle_.Text(pickle_.Field(value, "name")).substr(0, kMaxName);
  if ((name.empty() && file.empty()) || IsTheRecorders(name)) return frame;
  const std::string line = fmt::format(
      "{}:{} {}", file,
      pickle_.Number(pickle_.Field(value, "line")).value_or(0), name);
  frame.index = sites_.Frame(IsPythonFrame(line) ? line : name);
  if (file.ends_with(".py") && !IsGeneratedFrame(line)) {
    frame.tag = ShortFrame(line);
    frame.own = !IsLibraryFrame(line);
  }
  return frame;
}

}  // namespace cucache::trace
