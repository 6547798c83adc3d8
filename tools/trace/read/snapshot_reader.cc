// PyTorch's memory snapshot, from torch.cuda.memory._dump_snapshot. It holds
// the final state (`segments`) and each device's latest events
// (`device_traces`). torch.cuda.memory_snapshot() gives the segments alone.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "trace/read/pickle.h"
#include "trace/read/readers.h"
#include "trace/read/snapshot_frames.h"
#include "trace/read/snapshot_state.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

class SnapshotReader {
 public:
  SnapshotReader(Input& input, TraceBuilder& builder)
      : input_(input), builder_(builder), pickle_(input) {}

  void Read() {
    const Value root = pickle_.root();
    const std::span<const Value> bare = pickle_.List(root);
    if (!(!bare.empty() && Number(bare[0], "total_size")) &&
        pickle_.Field(root, "device_traces").type != Value::kList &&
        pickle_.Field(root, "segments").type != Value::kList) {
      input_.Fail(
          "it is a pickle, but not a PyTorch memory snapshot: it has no "
          "'segments' or 'device_traces'" +
          std::string(kFormatsRead));
    }
    program_.allocator = Program::Allocator::kPyTorch;
    const std::span<const Value> histories = List(root, "device_traces");
    ChooseFreeAction(histories);
    ReadFinalState(bare.empty() ? List(root, "segments") : bare);
    for (std::uint64_t index = 0; index < histories.size(); ++index) {
      for (const Value event : pickle_.List(histories[index])) {
        ReadEntry(index, event);
      }
    }
    ReadSettings(pickle_.Field(root, "allocator_settings"));
    if (devices_.empty()) {
      input_.Fail(
          "the snapshot has no memory and no events; call "
          "torch.cuda.memory._record_memory_history() before the work, and "
          "take the snapshot after it");
    }
    std::erase_if(devices_,
                  [&](const auto& one) { return !builder_.Wants(one.first); });
    for (auto& [index, device] : devices_) Begin(index, device);
    PlayInOrderOfTime();
  }

 private:
  using Value = Pickle::Value;
  using Action = HistoryEntry::Action;

  struct Device {
    SnapshotState state;  // The final one, and after Begin the first.
    std::vector<HistoryEntry> history;
    // While the history is played.
    std::size_t next = 0;
    std::uint64_t reserved = 0;
    Segments private_segments;
  };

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
  // The ordinary pool's id is (0, 0).
  bool IsPrivatePool(Value dict, std::string_view key) const {
    return std::ranges::any_of(List(dict, key), [&](Value part) {
      return pickle_.Number(part).value_or(0) != 0;
    });
  }
  // Each real item takes many bytes of the file, but a list that is referred to
  // again takes two.
  void CountItem() {
    if (budget_-- == 0) input_.Fail("its lists repeat each other");
  }

  // Until a free is completed, another stream may still be using the block. But
  // skip_actions can leave those events out.
  void ChooseFreeAction(std::span<const Value> histories) {
    for (const Value history : histories) {
      for (const Value event : pickle_.List(history)) {
        CountItem();
        const std::string_view action = Text(event, "action");
        if (action.starts_with("free_")) free_action_ = action;
        if (action == "free_completed") return;
      }
    }
  }

  void ReadFinalState(std::span<const Value> segments) {
    for (const Value segment : segments) {
      const std::uint64_t device = Number(segment, "device").value_or(0);
      if (device >= kMaxDevices) continue;
      SnapshotState& state = devices_[device].state;
      Extent whole{Address(segment, "address").value_or(0),
                   Number(segment, "total_size").value_or(0),
                   Address(segment, "stream").value_or(0),
                   pickle_.Field(segment, "frames"),
                   IsPrivatePool(segment, "segment_pool_id")};
      if (pickle_.Field(segment, "is_expandable").type == Value::kTrue) {
        program_.allocator = Program::Allocator::kExpandable;
      }
      std::uint64_t next = whole.address;
      for (const Value block : List(segment, "blocks")) {
        CountItem();
        // In the layout of PyTorch 2.0, a block has no address of its own, and
        // its frames are in its history.
        const std::uint64_t address = Address(block, "address").value_or(next);
        const std::span<const Value> history = List(block, "history");
        const std::uint64_t size = Number(block, "size").value_or(0);
        if (next != 0) next += size;
        if (!Text(block, "state")
                 .starts_with(free_action_ == "free_requested"
                                  ? "active_allocated"
                                  : "active")) {
          continue;
        }
        const Value frames =
            pickle_.Field(history.empty() ? block : history[0], "frames");
        if (pickle_.List(whole.frames).empty()) whole.frames = frames;
        state.AddBlock({address, Number(block, "requested_size").value_or(size),
                        whole.stream, frames, whole.in_private_pool});
      }
      state.AddSegment(whole);
    }
  }

  std::optional<Action> ActionOf(std::string_view name) const {
    if (name == "alloc") return Action::kAlloc;
    if (name == free_action_ && !name.empty()) return Action::kFree;
    if (name == "oom") return Action::kFail;
    if (name == "segment_alloc" || name == "segment_map") {
      return Action::kReserve;
    }
    if (name == "segment_free" || name == "segment_unmap") {
      return Action::kUnreserve;
    }
    return std::nullopt;
  }

  void ReadEntry(std::uint64_t device, Value event) {
    CountItem();
    const std::string_view name = Text(event, "action");
    const std::optional<Action> action = ActionOf(name);
    if (!action) return;
    const std::optional<std::uint64_t> address = Address(event, "addr");
    const std::optional<std::uint64_t> size = Number(event, "size");
    const bool lacks_address = !address && action <= Action::kFree;
    if (lacks_address ||
        (!size && (action == Action::kAlloc || action == Action::kFail))) {
      throw TraceBuilder::Refusal{"an event " + Quoted(name) +
                                  " has no valid " +
                                  (lacks_address ? "'addr'" : "'size'")};
    }
    if (name == "segment_map") {
      program_.allocator = Program::Allocator::kExpandable;
    }
    devices_[device].history.push_back(
        {*action,
         {address.value_or(0), size.value_or(0),
          Address(event, "stream").value_or(0), pickle_.Field(event, "frames"),
          IsPrivatePool(event, "pool_id")},
         Number(event, "time_us").value_or(0),
         Number(event, "device_free")});
  }

  // cucache's own snapshots say "backend:cucache,source:mapped".
  void ReadSettings(Value settings) {
    const std::string_view text = Text(settings, "PYTORCH_CUDA_ALLOC_CONF");
    if (text.find("backend:cucache") == std::string_view::npos) return;
    program_.allocator = Program::Allocator::kCucacheInPyTorch;
    for (const char* source : {"segments", "mapped", "direct"}) {
      if (text.find(std::string("source:") + source) != std::string::npos) {
        program_.settings.push_back({"source", source});
      }
    }
  }

  // With both kinds of free skipped, every allocation would seem to be live.
  void DropHistoryWithoutFrees(Device& device) const {
    const auto was_freed = [&](const HistoryEntry& entry) {
      return entry.action == Action::kAlloc &&
             !device.state.IsLive(entry.extent.address);
    };
    if (free_action_.empty() && device.state.reserved_bytes() != 0 &&
        std::ranges::any_of(device.history, was_freed)) {
      std::erase_if(device.history, [](const HistoryEntry& entry) {
        return entry.action != Action::kFail;
      });
    }
  }

  // The number of entries before the last failure, or else up to the peak.
  static std::size_t FindMoment(Device& device) {
    SnapshotState state = device.state;
    std::size_t moment = device.history.size();
    std::uint64_t most = state.live_bytes();
    bool failed = false;
    for (std::size_t i = moment; i-- > 0;) {
      state.Undo(device.history[i]);
      if (failed) continue;
      failed = device.history[i].action == Action::kFail;
      if (failed || state.live_bytes() >= most) {
        moment = i;
        most = state.live_bytes();
      }
    }
    return moment;
  }

  // Undoes every event, and gives the layout at that moment.
  std::vector<Span> Rewind(Device& device) {
    const std::size_t moment = FindMoment(device);
    std::size_t i = device.history.size();
    while (i > moment) device.state.Undo(device.history[--i]);
    SnapshotState then = device.state;
    while (i > 0) {
      HistoryEntry& entry = device.history[--i];
      if (entry.action == Action::kAlloc) then.Explain(entry.extent);
      device.state.Undo(entry);
    }
    return then.Layout([&](const Extent& block) {
      const Call call = Request(0, block);
      return builder_.sites().Site(call.tag, call.stack);
    });
  }

  Call Request(std::uint64_t device, const Extent& block) {
    const SnapshotFrames::Origin& origin = frames_.Read(block.frames);
    Call call = PyTorchCall(device, block.stream);
    call.id = block.address;
    call.bytes = block.bytes;
    call.tag = origin.tag;
    if (block.in_private_pool) call.tag = "private pool";
    call.stack = origin.stack;
    return call;
  }

  // Gives the builder what there was before the first event.
  void Begin(std::uint64_t index, Device& device) {
    DropHistoryWithoutFrees(device);
    for (const Span& span : Rewind(device)) builder_.AddToLayout(index, span);
    device.reserved = device.state.reserved_bytes();
    program_.lacks_start |= device.reserved != 0;
    builder_.SetReserved(index, device.reserved);
    builder_.SetOlderTotal(index, device.state.live_bytes());
    for (const Extent& block : device.state.Live()) {
      if (block.in_private_pool) device.private_segments.Add(block);
      // An address that is taken already is left to the total.
      static_cast<void>(builder_.AllocOlder(Request(index, block)));
    }
  }

  // So that the devices share one axis.
  void PlayInOrderOfTime() {
    for (const auto& [index, device] : devices_) {
      if (!device.history.empty()) {
        waiting_.emplace(device.history[0].microseconds, index);
      }
    }
    while (!waiting_.empty()) {
      auto first = waiting_.extract(waiting_.begin());
      auto& [microseconds, index] = first.value();
      Device& device = devices_.at(index);
      if (microseconds != 0) builder_.SetTime(microseconds);
      Play(index, device, device.history[device.next++]);
      if (device.next == device.history.size()) continue;
      microseconds = device.history[device.next].microseconds;
      waiting_.insert(std::move(first));
    }
  }

  void Play(std::uint64_t index, Device& device, const HistoryEntry& entry) {
    const Extent& extent = entry.extent;
    const auto allocate = [&](const Extent& block) {
      builder_.AllocLeniently(Request(index, block));
    };
    const auto free = [&](const Extent& block) {
      builder_.FreeLeniently(Request(index, {block.address, 0, block.stream}));
    };
    switch (entry.action) {
      case Action::kAlloc:
        if (!extent.in_private_pool) allocate(extent);
        return;
      case Action::kFree:
        if (!extent.in_private_pool) free(extent);
        return;
      case Action::kFail:
        return Fail(index, device.reserved, entry);
      case Action::kReserve:
        builder_.SetReserved(index, device.reserved += extent.bytes);
        if (!extent.in_private_pool) return;
        device.private_segments.Add(extent);
        return allocate(extent);
      case Action::kUnreserve:
        const Segments::Cut cut = device.private_segments.Remove(extent);
        std::ranges::for_each(cut.gone, free);
        std::ranges::for_each(cut.left, allocate);
        device.reserved -= std::min(extent.bytes, device.reserved);
        return builder_.SetReserved(index, device.reserved);
    }
  }

  // If the device had room for a segment, a cap refused it. The file does not
  // give the cap, so what was reserved is the room that is certain.
  void Fail(std::uint64_t index, std::uint64_t reserved,
            const HistoryEntry& entry) {
    constexpr std::uint64_t kMostRounding = 20 << 20;
    const Call request = Request(index, entry.extent);
    if (!entry.device_free) return builder_.Fail(request);
    const std::uint64_t room = reserved + *entry.device_free;
    const bool capped = *entry.device_free > request.bytes + kMostRounding;
    builder_.SetDeviceSize(index, room);
    builder_.Fail(request, capped ? reserved : room);
  }

  Input& input_;
  TraceBuilder& builder_;
  Program& program_ = builder_.trace().program;
  const Pickle pickle_;
  SnapshotFrames frames_{pickle_, builder_.sites()};
  std::size_t budget_ = 2 * input_.window().size();
  std::string_view free_action_;  // Empty if the file has neither.
  std::map<std::uint64_t, Device> devices_;
  // The time of each device's next entry, and the device.
  std::set<std::pair<std::uint64_t, std::uint64_t>> waiting_;
};

}  // namespace

void ReadSnapshot(Input& input, TraceBuilder& builder) {
  builder.trace().format = "PyTorch snapshot";
  SnapshotReader(input, builder).Read();
}

}  // namespace cucache::trace
