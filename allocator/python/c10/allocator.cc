#include "allocator.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdint>
#include <cstdio>

namespace cucache::pytorch {
namespace {

Allocator* installed = nullptr;

EventSubject SubjectOf(std::size_t address, const TensorBlock& block) {
  return {block.stream->device, address, block.requested, block.stream->handle,
          block.pool != nullptr ? block.pool->id : MempoolId_t()};
}

// PyTorch's own callback frees the tensors that other processes have let go.
bool RunFreeMemoryCallbacks() {
  bool freed = false;
  auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
  for (const std::string& key : registry->Keys()) {
    freed |= registry->Create(key)->Execute();
  }
  return freed;
}

std::size_t Total(const c10::CachingAllocator::StatArray& stat) {
  return stat[0].current;
}

}  // namespace

void Allocator::Install() {
  if (installed != nullptr) {
    if (installed->initialized()) installed->ReadSettings();
    return;
  }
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
  WatchSegments(DefaultAllocator(), [allocator](const SegmentChange& change) {
    try {
      allocator->segments_.Note(change, {});
    } catch (const std::exception& error) {
      std::fprintf(stderr, "cucache: a tracker of segments failed: %s\n",
                   error.what());
    }
  });
  DefaultAllocator().AddPressureCallback([allocator](const Pressure& pressure) {
    if (pressure.kind != MemoryKind::kDevice) return false;
    const bool freed = RunFreeMemoryCallbacks();
    return allocator->GiveBackUnused() || freed;
  });
  api::allocator = installed = allocator;
  // torch.accelerator looks here, where only a high priority can replace it.
  c10::SetAllocator(c10::kCUDA, allocator, UINT8_MAX);
}

Allocator::Allocator(CUDAAllocator& replaced) : replaced_(replaced) {}

c10::DataPtr Allocator::allocate(size_t bytes) {
  if (!caching_) [[unlikely]] {
    return replaced_.allocate(bytes);
  }
  if (bytes == 0) return Own(nullptr, CurrentDevice());
  KnownStream& stream = CurrentStream();
  return Own(Allocate(bytes, stream), stream.device);
}

void* Allocator::raw_alloc(size_t bytes) {
  return bytes == 0 ? nullptr : Allocate(bytes, CurrentStream());
}

void* Allocator::raw_alloc_with_stream(size_t bytes, cudaStream_t stream) {
  const auto current = c10::cuda::getCurrentCUDAStream(CurrentDevice());
  if (bytes == 0 || stream == current.stream()) return raw_alloc(bytes);
  return Allocate(bytes, streams_.Find(current.device_index(), stream));
}

TensorBlock Allocator::Describe(size_t bytes, KnownStream& stream) {
  if (stream.external) [[unlikely]] {
    streams_.CatchUp(stream);
  }
  TensorBlock block{RoundUp(bytes, kAlignment), bytes, &stream, nullptr, 0, {}};
  if (captures_.any()) [[unlikely]] {
    block.capture = CaptureOf(stream.handle);
  }
  if (history_.enabled()) [[unlikely]] {
    block.stack = history_.Gather(RecordContext::STATE);
  }
  return block;
}

void* Allocator::Allocate(size_t bytes, KnownStream& stream) {
  TensorBlock block = Describe(bytes, stream);
  std::optional<HeldSegments::Cause> cause;
  if (history_.listening()) [[unlikely]] {
    cause.emplace(block);
  }
  PrivatePool* pool = pools_.Route(stream);
  void* pointer =
      pool == nullptr ? TakeShared(block) : TakePrivate(*pool, block);
  cause.reset();
  Admit(pointer, std::move(block));
  return pointer;
}

void* Allocator::TakeShared(TensorBlock& block) {
  const KnownStream& stream = *block.stream;
  for (;;) {
    try {
      return cucache::Allocate({block.bytes, 1, kAlignment, MemoryKind::kDevice,
                                stream.device, stream.name});
    } catch (const OutOfMemory& error) {
      // cucache calls no callback for a request above its limit, which dead
      // pools may have lowered.
      if (GiveBackUnused()) continue;
      if (void* lent = pools_.Borrow(block)) return lent;
      ThrowOutOfMemory(block, error.what());
    } catch (const SizeOverflow& error) {
      ThrowOutOfMemory(block, error.what());
    }
  }
}

void* Allocator::TakePrivate(PrivatePool& pool, TensorBlock& block) {
  if (void* pointer = pools_.Allocate(pool, block)) return pointer;
  RunFreeMemoryCallbacks();
  // Releasing memory would ruin a capture.
  if (!captures_.any()) {
    accounts_.CountRetry(pool.device);
    emptyCache({});
  }
  if (void* pointer = pools_.Allocate(pool, block)) return pointer;
  const std::size_t cap = fraction_.Cap(pool.device);
  ThrowOutOfMemory(
      block,
      c10::str("the private pool of a graph or MemPool cannot get a segment, "
               "with ",
               FormatBytes(Total(accounts_.Stats(pool.device).reserved_bytes)),
               " reserved",
               cap != 0 ? " of " + FormatBytes(cap) + " allowed." : "."));
}

void Allocator::Admit(void* pointer, TensorBlock block) {
  accounts_.Add(pointer, block);
  Announce(pointer, block, false);
}

void Allocator::Delete(void* pointer) { installed->raw_delete(pointer); }

void Allocator::raw_delete(void* pointer) {
  if (pointer == nullptr) return;
  // Once the memory is back, another thread may be given the same address.
  const std::optional<TensorBlock> block = accounts_.Remove(pointer);
  if (!block) [[unlikely]] {
    return replaced_.raw_delete(pointer);
  }
  Announce(pointer, *block, true);
  if (block->pool != nullptr) {
    pools_.Free(pointer, *block);
  } else {
    streams_.Free(pointer, *block->stream);
  }
}

// To the history, the profiler and PyTorch's stream sanitizer, where they are
// on.
void Allocator::Announce(void* pointer, const TensorBlock& block, bool freed) {
  if (history_.listening()) [[unlikely]] {
    const EventSubject subject = SubjectOf(NumberOf(pointer), block);
    if (freed) {
      Stack stack = history_.Gather(RecordContext::ALL);
      if (stack == nullptr) stack = block.stack;
      history_.Record(TraceEntry::FREE_REQUESTED, subject, stack);
      history_.Record(TraceEntry::FREE_COMPLETED, subject, stack);
    } else {
      history_.Record(TraceEntry::ALLOC, subject, block.stack);
    }
  }
  if (c10::memoryProfilingEnabled()) [[unlikely]] {
    const DeviceIndex device = block.stream->device;
    const DeviceStats stats = accounts_.Stats(device);
    const auto bytes = static_cast<std::int64_t>(block.bytes);
    c10::reportMemoryUsageToProfiler(
        pointer, freed ? -bytes : bytes, Total(stats.allocated_bytes),
        Total(stats.reserved_bytes), c10::Device(c10::kCUDA, device));
  }
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    if (freed) {
      (*sanitizer)
          ->trace_gpu_memory_deallocation(c10::kCUDA, NumberOf(pointer));
    } else {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, NumberOf(pointer));
    }
  }
}

void Allocator::ThrowOutOfMemory(const TensorBlock& block,
                                 const std::string& cause) {
  const DeviceIndex device = block.stream->device;
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(
      cudaStreamCaptureModeRelaxed);
  const auto [free_bytes, total_bytes] = getMemoryInfo(device);

  accounts_.CountOutOfMemory(device);
  history_.Record(TraceEntry::OOM, SubjectOf(free_bytes, block), block.stack);
  const DeviceStats stats = accounts_.Stats(device);
  c10::reportOutOfMemoryToProfiler(
      static_cast<std::int64_t>(block.bytes), Total(stats.allocated_bytes),
      Total(stats.reserved_bytes), c10::Device(c10::kCUDA, device));

  std::unique_lock lock(observers_mutex_);
  const auto observers = observers_;
  lock.unlock();
  const std::size_t limit = fraction_.Cap(device);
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
  const std::lock_guard lock(observers_mutex_);
  observers_.push_back(std::move(observer));
}

void Allocator::recordStream(const c10::DataPtr& data,
                             c10::cuda::CUDAStream stream) {
  if (data.get() == nullptr) return;
  const std::optional<TensorBlock> block = accounts_.Find(data.get());
  // A tensor that was empty when cucache was installed grows with the old
  // allocator, which in turn ignores memory that is not its own.
  if (!block) return replaced_.recordStream(data, stream);

  const KnownStream& other = streams_.Find(stream);
  if (&other == block->stream) return;
  if (block->pool != nullptr) {
    pools_.RecordStream(data.get(), *block, stream);
  } else {
    streams_.Record(data.get(), other);
  }
}

bool Allocator::GiveBackUnused() {
  captures_.Settle();
  const bool blocks = streams_.FreeUnreturned();
  return pools_.ReleaseUnused() || blocks;
}

void Allocator::emptyCache(MempoolId_t only) {
  // A MemPool names itself as it is destroyed.
  if (only != MempoolId_t()) {
    pools_.ReleaseUnused();
    return;
  }
  GiveBackUnused();
  Trim();
  captures_.ReleaseIfNone([&] { replaced_.emptyCache(); });
}

#if CUCACHE_TORCH_SINCE(14)
void Allocator::annotateMemory(const void* pointer, const std::string& note) {
  const std::optional<TensorBlock> block = accounts_.Find(pointer);
  if (!block) return replaced_.annotateMemory(pointer, note);
  history_.Record(TraceEntry::ANNOTATE, SubjectOf(NumberOf(pointer), *block),
                  history_.Gather(RecordContext::ALLOC), &note);
}
#endif

#if CUCACHE_TORCH_SINCE(16)
// A lazy clone shares its memory only with the stream and capture that made it.
std::optional<c10::AllocationStreamInfo> Allocator::allocation_stream_info(
    const void* pointer) const {
  const std::optional<TensorBlock> block = accounts_.Find(pointer);
  if (!block) return std::nullopt;
  const KnownStream& stream = *block->stream;
  return {{c10::cuda::getStreamFromExternal(stream.handle, stream.device),
           block->capture, block->pool != nullptr}};
}
#endif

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
