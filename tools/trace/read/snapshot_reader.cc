// PyTorch's memory snapshot, from torch.cuda.memory._dump_snapshot. It holds
// the final state (`segments`) and each device's latest events
// (`device_traces`).
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "trace/read/pickle.h"
#include "trace/read/readers.h"
#include "trace/read/snapshot_state.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

using Value = Pickle::Value;

// Turns a snapshot's lists of frames into stacks and tags.
class FrameReader {
 public:
  struct Origin {
    std::uint32_t stack = 0;
    // The innermost line of the user's own Python, or else of a library's.
    std::string tag;
  };

  FrameReader(const Pickle& pickle, SiteTable& sites)
      : pickle_(pickle), sites_(sites) {}

  const Origin& Read(Value list) {
    std::span<const Value> stack = pickle_.List(list);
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

 private:
  struct Frame {
    std::optional<std::uint32_t> index;  // None if it is left out.
    std::string tag;                     // Empty unless it is in a .py file.
    bool own = false;
  };

  // The frames that take the stack, and the allocator's, end every stack.
  static bool IsTheRecorders(std::string_view name) {
    constexpr std::array kNames{"torch::unwind::", "torch::CapturedTraceback::",
                                "gather_with_cpp", "CUDACachingAllocator::"};
    return std::any_of(kNames.begin(), kNames.end(), [&](auto part) {
      return name.find(part) != std::string_view::npos;
    });
  }

  const Frame& Find(Value value) {
    constexpr std::size_t kMaxName = 500;
    const auto [entry, is_new] =
        frames_.try_emplace(value.type == Value::kDict ? value.payload + 1 : 0);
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
    if (file.ends_with(".py")) {
      frame.tag = ShortFrame(line);
      frame.own = !IsLibraryFrame(line);
    }
    return frame;
  }

  const Pickle& pickle_;
  SiteTable& sites_;
  // A pickle shares its frames, and sometimes their lists.
  std::unordered_map<std::uint64_t, Frame> frames_;
  std::unordered_map<const Value*, Origin> origins_;
};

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
          "'device_traces'" +
          std::string(kFormatsRead));
    }
    ReadFinalState();
    const std::span<const Value> histories = List(root, "device_traces");
    if (std::all_of(histories.begin(), histories.end(), [&](Value history) {
          return pickle_.List(history).empty();
        })) {
      input_.Fail(
          "the snapshot has no events; call "
          "torch.cuda.memory._record_memory_history() before the work");
    }
    for (std::uint64_t device = 0; device < histories.size(); ++device) {
      const std::span<const Value> events = pickle_.List(histories[device]);
      const bool used = !events.empty() || (device < kMaxDevices &&
                                            states_[device].live_bytes() != 0);
      if (used && builder_.Wants(device)) ReadDevice(device, events);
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
  std::optional<std::uint64_t> Address(Value dict, std::string_view key) const {
    return pickle_.Address(pickle_.Field(dict, key));
  }
  std::uint64_t Required(Value event, std::string_view key) const {
    if (const auto number =
            key == "addr" ? Address(event, key) : Number(event, key)) {
      return *number;
    }
    throw TraceBuilder::Refusal{"an event " + Quoted(Text(event, "action")) +
                                " has no valid " + Quoted(key)};
  }

  void ReadFinalState() {
    // Each real block takes many bytes of the file, but a list that is referred
    // to again takes two.
    std::size_t budget = input_.window().size();
    for (const Value segment : List(pickle_.root(), "segments")) {
      const std::uint64_t device = Number(segment, "device").value_or(0);
      if (device >= kMaxDevices) continue;
      SnapshotState& state = states_[device];
      std::uint64_t next = Address(segment, "address").value_or(0);
      state.AddSegment(next, Number(segment, "total_size").value_or(0));
      for (const Value block : List(segment, "blocks")) {
        if (budget-- == 0) input_.Fail("its segments repeat each other");
        // In the layout of PyTorch 2.0, a block has no address of its own, and
        // its frames are in its history.
        const std::uint64_t address = Address(block, "address").value_or(next);
        const std::span<const Value> history = List(block, "history");
        const std::uint64_t size = Number(block, "size").value_or(0);
        if (next != 0) next += size;
        if (!Text(block, "state").starts_with("active")) continue;
        state.AddBlock(
            address,
            {Number(block, "requested_size").value_or(size),
             Address(segment, "stream").value_or(0),
             pickle_.Field(history.empty() ? block : history[0], "frames")});
      }
    }
  }

  // Undoes every event. Gives the layout at the last request that failed.
  std::vector<Span> Rewind(SnapshotState& state,
                           std::span<const Value> events) {
    std::optional<SnapshotState> at_failure;
    for (auto event = events.rbegin(); event != events.rend(); ++event) {
      const std::string_view action = Text(*event, "action");
      const std::uint64_t address = Address(*event, "addr").value_or(0);
      if (action == "oom" && !at_failure) at_failure = state;
      if (action == "alloc" && at_failure) {
        at_failure->Explain(address, pickle_.Field(*event, "frames"));
      }
      state.Undo(action, address,
                 {Number(*event, "size").value_or(0),
                  Address(*event, "stream").value_or(0),
                  {}});
    }
    if (!at_failure) return {};
    return at_failure->Layout([&](Value frames) {
      const FrameReader::Origin& origin = frames_.Read(frames);
      return builder_.sites().Site(origin.tag, origin.stack);
    });
  }

  Call Request(std::uint64_t device, const SnapshotState::Block& block) {
    const FrameReader::Origin& origin = frames_.Read(block.frames);
    Call call;
    call.device = device;
    call.stream = block.stream;
    call.bytes = block.bytes;
    call.tag = origin.tag;
    call.stack = origin.stack;
    return call;
  }

  Call Request(std::uint64_t device, Value event) {
    return Request(
        device, {Required(event, "size"), Address(event, "stream").value_or(0),
                 pickle_.Field(event, "frames")});
  }

  void ReadDevice(std::uint64_t device, std::span<const Value> events) {
    SnapshotState& start = states_[device];
    std::vector<Span> layout = Rewind(start, events);
    std::uint64_t reserved = start.reserved_bytes();
    builder_.SetReserved(device, reserved);
    builder_.SetOlderTotal(device, start.live_bytes());
    for (const auto& [address, block] : start.blocks()) {
      Call call = Request(device, block);
      call.id = address;
      // An address that is taken already is left to the total.
      static_cast<void>(builder_.AllocOlder(call));
    }
    Failure* failure = nullptr;
    for (const Value event : events) {
      const std::string_view action = Text(event, "action");
      const std::uint64_t size = Number(event, "size").value_or(0);
      if (action == "alloc") {
        Call call = Request(device, event);
        call.id = Required(event, "addr");
        builder_.AllocLeniently(call);
      } else if (action == "free_completed") {
        // Until then, another stream may still be using the block.
        Call call =
            Request(device, {0, Address(event, "stream").value_or(0), {}});
        call.id = Required(event, "addr");
        builder_.FreeLeniently(call);
      } else if (action == "oom") {
        failure =
            builder_.Fail(Request(device, event), Capacity(event, reserved));
      } else if (action == "segment_alloc" || action == "segment_map") {
        builder_.SetReserved(device, reserved += size);
      } else if (action == "segment_free" || action == "segment_unmap") {
        builder_.SetReserved(device, reserved -= std::min(size, reserved));
      }
    }
    if (failure != nullptr) failure->layout = std::move(layout);
  }

  // The most that PyTorch could have held when a request failed. If the device
  // had room for a segment, a cap refused it, and the file does not give that.
  std::uint64_t Capacity(Value event, std::uint64_t reserved) const {
    constexpr std::uint64_t kMostRounding = 20 << 20;
    const std::optional<std::uint64_t> free = Number(event, "device_free");
    const bool capped = free && *free > Required(event, "size") + kMostRounding;
    return free && !capped ? reserved + *free : 0;
  }

  Input& input_;
  TraceBuilder& builder_;
  const Pickle pickle_;
  FrameReader frames_{pickle_, builder_.sites()};
  std::array<SnapshotState, kMaxDevices> states_;
};

}  // namespace

void ReadSnapshot(Input& input, TraceBuilder& builder) {
  builder.trace().format = "PyTorch snapshot";
  SnapshotReader(input, builder).Read();
}

}  // namespace cucache::trace
