// The part of the allocator that describes its memory, in the form that
// torch.cuda.memory_snapshot gives.
#include <algorithm>
#include <iterator>
#include <map>

#include "allocator.h"

namespace cucache::pytorch {
namespace {

using c10::CachingDeviceAllocator::SegmentInfo;

// Lays blocks into the segments that hold them.
class AddressMap {
 public:
  AddressMap(TensorAccounts::Blocks live, const HeldSegments::ByAddress& held)
      : live_(std::move(live)) {
    for (const auto& [address, from] : held) {
      SegmentInfo& segment = Start(from.device, address).info;
      segment.total_size = from.bytes;
      segment.owner_private_pool_id = from.pool;
      segment.context_when_allocated = from.stack;
    }
  }

  // Each pool's blocks must come by address. Memory is `active` if no request
  // can have it. Unless it is also a tensor's, PyTorch shows it as waiting to
  // be freed. Gives the segment, or null if it has come or gone meanwhile.
  SegmentInfo* Add(DeviceIndex device, void* pointer, std::size_t bytes,
                   bool active, bool may_be_mapped) {
    const std::size_t address = NumberOf(pointer);
    Filling* segment = Find(device, address);
    if (segment == nullptr && may_be_mapped) {
      segment = &Start(device, address);
      segment->info.is_expandable = true;
    }
    if (segment == nullptr || address < segment->filled) return nullptr;
    SegmentInfo& info = segment->info;
    if (info.is_expandable) info.total_size += bytes;
    if (address + bytes > info.address + info.total_size) return nullptr;

    FillTo(*segment, address);
    segment->filled += bytes;
    auto& block = info.blocks.emplace_back();
    block.size = bytes;
    block.active = active;
    if (!active) return &info;
    info.active_size += bytes;
    if (const auto found = live_.find(pointer); found != live_.end()) {
      const TensorBlock& tensor = found->second;
      block.allocated = true;
      block.requested_size = tensor.requested;
      block.context_when_allocated = tensor.stack;
      // A segment of cucache's may serve several streams. It shows the first.
      if (info.allocated_size == 0) info.stream = tensor.stream->handle;
      info.allocated_size += bytes;
      info.requested_size += tensor.requested;
    }
    return &info;
  }

  // The segments of one private pool or, with id {0, 0}, all of them.
  std::vector<SegmentInfo> Finish(MempoolId_t only) {
    std::vector<SegmentInfo> all;
    for (auto& [address, segment] : segments_) {
      FillTo(segment, address + segment.info.total_size);
      if (only == MempoolId_t() || segment.info.owner_private_pool_id == only) {
        all.push_back(std::move(segment.info));
      }
    }
    return all;
  }

 private:
  struct Filling {
    SegmentInfo info;
    std::size_t filled = 0;  // The address that its blocks have reached.
  };

  Filling& Start(DeviceIndex device, std::size_t address) {
    Filling& segment = segments_[address];
    segment.filled = segment.info.address = address;
    segment.info.device = device;
    segment.info.is_large = true;
    return segment;
  }

  // The segment around `address`, or the run of mapped memory that ends there.
  Filling* Find(DeviceIndex device, std::size_t address) {
    const auto after = segments_.upper_bound(address);
    if (after == segments_.begin()) return nullptr;
    Filling& segment = std::prev(after)->second;
    const std::size_t end = segment.info.address + segment.info.total_size;
    const bool extends = segment.info.is_expandable && address == end &&
                         segment.info.device == device;
    return address < end || extends ? &segment : nullptr;
  }

  static void FillTo(Filling& segment, std::size_t address) {
    if (segment.filled == address) return;
    segment.info.blocks.emplace_back().size = address - segment.filled;
    segment.filled = address;
  }

  const TensorAccounts::Blocks live_;
  std::map<std::size_t, Filling> segments_;
};

// Memory behind a stitched block is shown once, at the block's address.
void AddSharedPool(AddressMap& map) {
  const bool mapped = DefaultAllocator().options().source == Source::kMapped;
  for (const BlockInfo& block : DefaultAllocator().Blocks()) {
    if (block.kind != MemoryKind::kDevice) continue;
    const auto device = static_cast<DeviceIndex>(block.device);
    map.Add(device, block.pointer, block.bytes,
            block.state == BlockInfo::State::kLive ||
                block.state == BlockInfo::State::kPending,
            mapped);
    // A live block may have been given a little more than it asked for.
    if (block.span_bytes > block.bytes) {
      map.Add(device, static_cast<char*>(block.pointer) + block.bytes,
              block.span_bytes - block.bytes, false, mapped);
    }
  }
}

// What is in force: PyTorch's settings for pinned memory, and none of its rules
// for splitting or rounding.
api::AllocatorConfigInfo Settings() {
  using Common = c10::CachingAllocator::AcceleratorAllocatorConfig;
  using Cuda = api::CUDAAllocatorConfig;
  const Source source = DefaultAllocator().options().source;
  api::AllocatorConfigInfo settings{};
  settings.max_split_size = SIZE_MAX;
  settings.roundup_power2_divisions.resize(
      Common::roundup_power2_divisions().size());
  settings.expandable_segments = source == Source::kMapped;
  settings.pinned_num_register_threads = Cuda::pinned_num_register_threads();
  settings.pinned_use_host_register = Cuda::pinned_use_cuda_host_register();
#if CUCACHE_TORCH_SINCE(13)
  settings.max_round_threshold = Common::pinned_max_round_threshold();
  settings.max_cached_size = Common::pinned_max_cached_size();
#endif
  const std::string given = Common::last_allocator_settings();
  settings.last_allocator_settings = c10::str(
      given, given.empty() ? "" : ",", "backend:cucache,source:", Name(source));
  return settings;
}

}  // namespace

SnapshotInfo Allocator::snapshot(MempoolId_t only, bool with_history) {
  AddressMap map(accounts_.Copy(), segments_.Copy());
  for (const PoolSpan& span : pools_.Describe()) {
    const KnownStream& stream = *span.segment.stream;
    if (SegmentInfo* segment = map.Add(stream.device, span.address, span.bytes,
                                       span.taken, false)) {
      segment->stream = stream.handle;
      segment->is_large = !span.segment.small;
    }
  }
  if (only == MempoolId_t()) AddSharedPool(map);

  SnapshotInfo snapshot{};
  snapshot.segments = map.Finish(only);
  snapshot.config_metadata = Settings();
  for (DeviceIndex device = 0; device < devices_; ++device) {
    std::size_t active = 0;
    for (const SegmentInfo& segment : snapshot.segments) {
      if (segment.device == device) active += segment.active_size;
    }
    history_.Record(TraceEntry::SNAPSHOT, {device, 0, active, nullptr, only},
                    nullptr);
  }
  if (with_history) history_.CopyTo(snapshot, devices_);
  return snapshot;
}

}  // namespace cucache::pytorch
