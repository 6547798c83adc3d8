#include "allocator.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdint>

#include "snapshot.h"

namespace cucache::pytorch {
namespace {

Allocator* installed = nullptr;

struct Checkpoint final : api::AllocatorState {
  PrivatePool* pool = nullptr;
  Ledger::Blocks blocks;
};

std::uintptr_t Number(void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

std::size_t Total(const c10::CachingAllocator::StatArray& stat) {
  return stat[0].current;
}

}  // namespace

void Allocator::Install() {
  CUDAAllocator& replaced = *api::get();
  auto* allocator = new Allocator(replaced);
  // CUDA has been started, by torch.cuda.set_device for example.
  if (replaced.initialized()) {
    allocator->init(c10::cuda::device_count());
    for (DeviceIndex device = 0; device < allocator->devices_; ++device) {
      const double fraction = replaced.getMemoryFraction(device);
      if (fraction < 1) allocator->setMemoryFraction(fraction, device);
    }
  }
  DefaultAllocator().AddPressureCallback([allocator](const Pressure& pressure) {
    if (pressure.kind != MemoryKind::kDevice) return false;
    allocator->ledger_.CountRetry(static_cast<DeviceIndex>(pressure.device));
    bool freed = allocator->GiveBackUnused();
    auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const std::string& key : registry->Keys()) {
      freed |= registry->Create(key)->Execute();
    }
    return freed;
  });
  api::allocator = installed = allocator;
  // torch.accelerator looks here, where only a high priority can replace it.
  c10::SetAllocator(c10::kCUDA, allocator, UINT8_MAX);
}

Allocator::Allocator(CUDAAllocator& replaced) : replaced_(replaced) {}

c10::DataPtr Allocator::allocate(size_t bytes) {
  const DeviceIndex device = CurrentDevice();
  void* pointer =
      bytes == 0
          ? nullptr
          : Allocate(bytes,
                     streams_.Find(c10::cuda::getCurrentCUDAStream(device)));
  return {pointer, pointer, Delete, c10::Device(c10::kCUDA, device)};
}

void* Allocator::raw_alloc(size_t bytes) {
  return allocate(bytes).release_context();
}

void* Allocator::raw_alloc_with_stream(size_t bytes, cudaStream_t stream) {
  const auto current = c10::cuda::getCurrentCUDAStream(CurrentDevice());
  if (bytes == 0 || stream == current.stream()) return raw_alloc(bytes);
  return Allocate(bytes, streams_.Find(current.device_index(), stream));
}

void* Allocator::Allocate(size_t bytes, KnownStream& stream) {
  if (stream.external) [[unlikely]] {
    streams_.CatchUp(stream);
  }
  Block block{RoundUp(bytes, kAlignment), bytes, &stream, nullptr, nullptr};
  if (history_.enabled()) [[unlikely]] {
    block.context = history_.Gather(RecordContext::STATE);
  }
  void* pointer = Take(block);
  Admit(pointer, std::move(block));
  return pointer;
}

void* Allocator::Take(Block& block) {
  const KnownStream& stream = *block.stream;
  PrivatePool* pool = pools_.Route(stream);
  try {
    return pool != nullptr ? pools_.Allocate(*pool, block)
                           : cucache::Allocate({block.bytes, 1, kAlignment,
                                                MemoryKind::kDevice,
                                                stream.device, stream.name});
  } catch (const OutOfMemory& error) {
    // A graph must not keep an address that another pool will use again.
    void* lent = pool == nullptr ? pools_.Borrow(block) : nullptr;
    if (lent == nullptr) ThrowOutOfMemory(block, error.what());
    return lent;
  } catch (const SizeOverflow& error) {
    ThrowOutOfMemory(block, error.what());
  }
}

void Allocator::Admit(void* pointer, Block block) {
  ledger_.Add(pointer, block);
  Announce(pointer, block, false);
}

void Allocator::Delete(void* pointer) { installed->raw_delete(pointer); }

void Allocator::raw_delete(void* pointer) {
  if (pointer == nullptr) return;
  // Once the memory is back, another thread may be given the same address.
  const Block block = ledger_.Remove(pointer);
  Announce(pointer, block, true);
  if (block.pool != nullptr) {
    pools_.Free(pointer, block);
  } else {
    streams_.Free(pointer, *block.stream);
  }
}

// To the history, the profiler and PyTorch's stream sanitizer, where they are
// on.
void Allocator::Announce(void* pointer, const Block& block, bool freed) {
  if (history_.enabled()) [[unlikely]] {
    if (freed) {
      History::Context context = history_.Gather(RecordContext::ALL);
      if (context == nullptr) context = block.context;
      history_.Record(TraceEntry::FREE_REQUESTED, Number(pointer), block,
                      context);
      history_.Record(TraceEntry::FREE_COMPLETED, Number(pointer), block,
                      context);
    } else {
      history_.Record(TraceEntry::ALLOC, Number(pointer), block, block.context);
    }
  }
  if (c10::memoryProfilingEnabled()) [[unlikely]] {
    const DeviceIndex device = block.stream->device;
    const DeviceStats stats = ledger_.Stats(device);
    const auto bytes = static_cast<std::int64_t>(block.bytes);
    c10::reportMemoryUsageToProfiler(
        pointer, freed ? -bytes : bytes, Total(stats.allocated_bytes),
        Total(stats.reserved_bytes), c10::Device(c10::kCUDA, device));
  }
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    if (freed) {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, Number(pointer));
    } else {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, Number(pointer));
    }
  }
}

void Allocator::ThrowOutOfMemory(const Block& block, const char* cause) {
  const DeviceIndex device = block.stream->device;
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(
      cudaStreamCaptureModeRelaxed);
  const auto [free_bytes, total_bytes] = getMemoryInfo(device);

  ledger_.CountOutOfMemory(device);
  history_.Record(TraceEntry::OOM, free_bytes, block, block.context);
  const DeviceStats stats = ledger_.Stats(device);
  c10::reportOutOfMemoryToProfiler(
      static_cast<std::int64_t>(block.bytes), Total(stats.allocated_bytes),
      Total(stats.reserved_bytes), c10::Device(c10::kCUDA, device));

  std::unique_lock lock(mutex_);
  const auto observers = observers_;
  lock.unlock();
  const std::size_t limit = GetStats(device).limit;
  for (const auto& observer : observers) {
    observer(device, block.bytes, limit != 0 ? limit : total_bytes, free_bytes);
  }
  // Libraries know the error by its first words, and some read the size.
  C10_THROW_ERROR(
      OutOfMemoryError,
      c10::str("CUDA out of memory. Tried to allocate ",
               FormatBytes(block.bytes), ". GPU ", int{device},
               " has a total capacity of ", FormatBytes(total_bytes),
               " of which ", FormatBytes(free_bytes),
               " is free. cucache: ", cause));
}

void Allocator::attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) {
  const std::lock_guard lock(mutex_);
  observers_.push_back(std::move(observer));
}

void Allocator::recordStream(const c10::DataPtr& data,
                             c10::cuda::CUDAStream stream) {
  if (data.get() == nullptr) return;
  // A tensor that was empty when cucache was installed grows with the old
  // allocator, which in turn ignores memory that is not its own.
  if (data.get_deleter() != Delete) return replaced_.recordStream(data, stream);

  const Block block = ledger_.Find(data.get());
  const KnownStream& other = streams_.Find(stream);
  if (&other == block.stream) return;
  if (block.pool != nullptr) {
    pools_.RecordStream(data.get(), block, stream);
  } else {
    streams_.Record(data.get(), other);
  }
}

bool Allocator::GiveBackUnused() {
  const bool blocks = streams_.FreeUnreturned();
  return pools_.ReleaseUnused() || blocks;
}

void Allocator::emptyCache(MempoolId_t only) {
  // A MemPool names itself as it is destroyed.
  if (only != MempoolId_t()) {
    if (!pools_.ReleaseUnused()) return;
  } else {
    GiveBackUnused();
  }
  Trim();
}

Ledger::Blocks Allocator::BlocksOf(const PrivatePool& pool) const {
  Ledger::Blocks blocks;
  for (const auto& entry : ledger_.Copy()) {
    if (entry.second.pool == &pool) blocks.insert(entry);
  }
  return blocks;
}

std::shared_ptr<api::AllocatorState> Allocator::getCheckpointState(
    DeviceIndex device, MempoolId_t id) {
  TORCH_CHECK(pools_.Users(device, id) > 0,
              "cannot checkpoint a pool that no graph is using");
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->pool = &pools_.Get(device, id);
  checkpoint->blocks = BlocksOf(*checkpoint->pool);
  return checkpoint;
}

api::CheckpointDelta Allocator::setCheckpointPoolState(
    DeviceIndex device, std::shared_ptr<api::AllocatorState> state) {
  const auto& checkpoint = dynamic_cast<const Checkpoint&>(*state);
  api::CheckpointDelta delta;
  for (const auto& [pointer, block] : BlocksOf(*checkpoint.pool)) {
    raw_delete(pointer);
    delta.ptrs_freed.push_back(pointer);
  }
  pools_.Restore(*checkpoint.pool, checkpoint.blocks);
  for (const auto& [pointer, block] : checkpoint.blocks) {
    Admit(pointer, block);
    delta.dataptrs_allocd.emplace_back(pointer, pointer, Delete,
                                       c10::Device(c10::kCUDA, device));
  }
  return delta;
}

bool Allocator::checkPoolLiveAllocations(
    DeviceIndex device, MempoolId_t id,
    const std::unordered_set<void*>& expected) {
  std::unordered_set<void*> live;
  for (const auto& entry : BlocksOf(pools_.Get(device, id))) {
    live.insert(entry.first);
  }
  return live == expected;
}

SnapshotInfo Allocator::snapshot(MempoolId_t only, bool with_history) {
  SnapshotInfo snapshot{};
  snapshot.segments = DescribeSegments(ledger_, pools_, only);
  if (with_history) history_.CopyTo(snapshot, devices_);
  return snapshot;
}

}  // namespace cucache::pytorch

// Returns null, or else what went wrong.
extern "C" [[gnu::visibility("default")]] const char* cucacheInstallInTorch() {
  static std::string message;
  try {
    cucache::pytorch::Allocator::Install();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}
