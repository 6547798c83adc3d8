// PyTorch's memory snapshot, from torch.cuda.memory._dump_snapshot. It holds
// the final state (`segments`) and each device's latest events
// (`device_traces`).
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "trace/read/pickle.h"
#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

using Value = Pickle::Value;

// Unsigned, so that undoing events may wrap and come back.
struct Totals {
  std::uint64_t reserved = 0;
  std::uint64_t live = 0;
};

std::uint64_t AtLeastZero(std::uint64_t wrapped) {
  return std::max<std::int64_t>(static_cast<std::int64_t>(wrapped), 0);
}

class SnapshotReader {
 public:
  SnapshotReader(Input& input, TraceBuilder& builder)
      : input_(input), builder_(builder), pickle_(input) {}

  void Read() {
    const Value root = pickle_.root();
    if (pickle_.Field(root, "device_traces").type != Value::kList &&
        pickle_.Field(root, "segments").type != Value::kList) {
      input_.Fail(
          "it is a pickle, but not a PyTorch memory snapshot: it has no "
          "'device_traces'");
    }
    AddUpFinalState();
    std::uint64_t device = 0;
    bool any_events = false;
    for (const Value history : List(root, "device_traces")) {
      const std::span<const Value> events = pickle_.List(history);
      any_events |= !events.empty();
      if (!events.empty() && builder_.Wants(device)) ReadDevice(device, events);
      ++device;
    }
    if (!any_events) {
      input_.Fail(
          "the snapshot has no events; call "
          "torch.cuda.memory._record_memory_history() before the work");
    }
  }

 private:
  std::span<const Value> List(Value dict, std::string_view key) const {
    return pickle_.List(pickle_.Field(dict, key));
  }
  std::string_view Text(Value dict, std::string_view key) const {
    return pickle_.Text(pickle_.Field(dict, key));
  }
  std::optional<std::uint64_t> Number(Value dict, std::string_view key) const {
    return pickle_.Number(pickle_.Field(dict, key));
  }
  std::uint64_t Required(Value event, std::string_view key) const {
    if (const auto number = Number(event, key)) return *number;
    throw TraceBuilder::Refusal{"an event " + Quoted(Text(event, "action")) +
                                " has no valid " + Quoted(key)};
  }

  void AddUpFinalState() {
    // Each real block takes many bytes of the file, but a list that is referred
    // to again takes two.
    std::size_t budget = input_.window().size();
    for (const Value segment : List(pickle_.root(), "segments")) {
      const std::uint64_t device = Number(segment, "device").value_or(0);
      if (device >= kMaxDevices) continue;
      final_[device].reserved += Number(segment, "total_size").value_or(0);
      for (const Value block : List(segment, "blocks")) {
        if (budget-- == 0) input_.Fail("its segments repeat each other");
        if (!Text(block, "state").starts_with("active")) continue;
        final_[device].live += Number(block, "requested_size")
                                   .value_or(Number(block, "size").value_or(0));
      }
    }
  }

  Totals Change(Value event) const {
    const std::string_view action = Text(event, "action");
    const std::uint64_t size = Number(event, "size").value_or(0);
    if (action == "alloc") return {0, size};
    if (action == "free_completed") return {0, -size};
    if (action == "segment_alloc" || action == "segment_map") return {size, 0};
    if (action == "segment_free" || action == "segment_unmap") {
      return {-size, 0};
    }
    return {};
  }

  void ReadDevice(std::uint64_t device, std::span<const Value> events) {
    Totals start = final_[device];
    for (const Value event : events) {
      const Totals change = Change(event);
      start.reserved -= change.reserved;
      start.live -= change.live;
    }
    std::uint64_t reserved = start.reserved;
    builder_.SetReserved(device, AtLeastZero(reserved),
                         AtLeastZero(start.live));
    for (const Value event : events) {
      const std::string_view action = Text(event, "action");
      // Until free_completed, another stream may still be using the block.
      if (action == "alloc" || action == "free_completed") {
        ReadCall(device, event, action == "alloc");
      } else if (action == "oom") {
        builder_.NoteFailedRequest(Number(event, "size").value_or(0));
      } else if (action.starts_with("segment_")) {
        reserved += Change(event).reserved;
        builder_.SetReserved(device, AtLeastZero(reserved), 0);
      }
    }
  }

  void ReadCall(std::uint64_t device, Value event, bool allocates) {
    Call call;
    call.id = Required(event, "addr");
    call.stream = Number(event, "stream").value_or(0);
    call.device = device;
    if (!allocates) return builder_.FreeLeniently(call);
    call.bytes = Required(event, "size");
    call.tag = Tag(pickle_.Field(event, "frames"));
    builder_.AllocLeniently(call);
  }

  // The innermost line of the user's own Python, or else of a library's.
  const std::string& Tag(Value frames) {
    constexpr std::size_t kMaxFrames = 256;
    constexpr std::size_t kMaxName = 500;
    const std::span<const Value> stack = pickle_.List(frames);
    const auto [entry, is_new] =
        tags_.try_emplace(stack.empty() ? nullptr : stack.data());
    std::string& tag = entry->second;
    if (!is_new) return tag;
    for (const Value frame : stack.first(std::min(stack.size(), kMaxFrames))) {
      const std::string_view file = Text(frame, "filename");
      if (!file.ends_with(".py") || file.size() > kMaxName) continue;
      const bool own = !IsLibrary(file);
      if (!own && !tag.empty()) continue;
      tag = fmt::format("{}:{} {}", file.substr(file.find_last_of("/\\") + 1),
                        Number(frame, "line").value_or(0),
                        Text(frame, "name").substr(0, kMaxName));
      if (own) break;
    }
    return tag;
  }

  static bool IsLibrary(std::string_view file) {
    constexpr std::array kFolders{"-packages", "/lib/python", "\\lib\\",
                                  "\\Lib\\", "/torch/"};
    return std::any_of(kFolders.begin(), kFolders.end(), [&](auto folder) {
      return file.find(folder) != std::string_view::npos;
    });
  }

  Input& input_;
  TraceBuilder& builder_;
  const Pickle pickle_;
  std::array<Totals, kMaxDevices> final_;
  std::unordered_map<const Value*, std::string> tags_;  // By list of frames.
};

}  // namespace

void ReadSnapshot(Input& input, TraceBuilder& builder) {
  builder.trace().format = "PyTorch snapshot";
  SnapshotReader(input, builder).Read();
}

}  // namespace cucache::trace
