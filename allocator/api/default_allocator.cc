// The process-wide allocator, and the functions that call it.
#include <cstdlib>

#include "api/state.h"
#include "base/messages.h"
#include "report/program.h"
#include "report/usage_mirror.h"

namespace cucache {
namespace {

std::atomic<CuMemoryAllocator*> default_allocator{nullptr};

CuAllocatorOptions FollowingTheDevice(CuAllocatorOptions options) {
  if (options.device == kFirstDevice) options.device = kCurrentDevice;
  return options;
}

CuAllocatorOptions SuitingTheProgram(CuAllocatorOptions options) {
  if (detail::Program::NeedsWhole(MemoryKind::kDevice) &&
      std::getenv("CUCACHE_SOURCE") == nullptr) {
    options.source = Source::kDirect;
  }
  return options;
}

// Threads may race here, but need no lock that a fork could leave held.
[[gnu::noinline]] CuMemoryAllocator& MakeDefaultAllocator() {
  auto made = std::make_unique<CuMemoryAllocator>(SuitingTheProgram(
      FollowingTheDevice(CuAllocatorOptions::FromEnvironment())));
  CuMemoryAllocator* first = nullptr;
  if (default_allocator.compare_exchange_strong(first, made.get())) {
    return *made.release();
  }
  detail::KeepForEver(made.release());  // Its end would write a report.
  return *first;
}

// This runs after the program's static destructors, which may free blocks.
[[gnu::destructor]] void ShutDownDefaultAllocator() {
  if (CuMemoryAllocator* allocator = default_allocator) {
    detail::AllocatorState::Of(*allocator).Shutdown();
    detail::EndMirror();
  }
}

}  // namespace

CuAllocatorOptions detail::OptionsFor(const CuMemoryAllocator& allocator,
                                      const CuAllocatorOptions& options) {
  return &allocator == default_allocator ? FollowingTheDevice(options)
                                         : options;
}

CuMemoryAllocator& DefaultAllocator() {
  CuMemoryAllocator* allocator =
      default_allocator.load(std::memory_order_acquire);
  return allocator != nullptr ? *allocator : MakeDefaultAllocator();
}

void* Malloc(std::size_t bytes) { return DefaultAllocator().Malloc(bytes); }

void* Malloc(std::size_t bytes, StreamRef stream) {
  return DefaultAllocator().Malloc(bytes, stream);
}

void* MallocPitch(std::size_t row_bytes, std::size_t rows, std::size_t* pitch) {
  return DefaultAllocator().MallocPitch(row_bytes, rows, pitch);
}

void* MallocPitch(std::size_t row_bytes, std::size_t rows, std::size_t* pitch,
                  StreamRef stream) {
  return DefaultAllocator().MallocPitch(row_bytes, rows, pitch, stream);
}

void Free(void* pointer) {
  if (pointer != nullptr) DefaultAllocator().Free(pointer);
}

void Free(void* pointer, StreamRef stream) {
  if (pointer != nullptr) DefaultAllocator().Free(pointer, stream);
}

bool FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  try {
    return pointer == nullptr ||
           DefaultAllocator().FreeNoThrow(pointer, stream);
  } catch (const std::exception& error) {  // From a bad environment.
    detail::Warn(error.what());
    return false;
  }
}

void* Allocate(const Request& request, std::size_t* pitch) {
  return DefaultAllocator().Allocate(request, pitch);
}

void RecordStream(void* pointer, StreamRef stream) {
  DefaultAllocator().RecordStream(pointer, stream);
}

std::size_t Trim(std::size_t floor) { return DefaultAllocator().Trim(floor); }

void ForgetStream(StreamHandle stream) {
  DefaultAllocator().ForgetStream(stream);
}

void SetLimit(std::size_t bytes, int device) {
  DefaultAllocator().SetLimit(bytes, device);
}

void ResetPeakStats(int device) { DefaultAllocator().ResetPeakStats(device); }

void BeforeDeviceReset(int device) {
  DefaultAllocator().BeforeDeviceReset(device);
}

CuAllocatorStats GetStats(int device, MemoryKind kind) {
  return DefaultAllocator().GetStats(device, kind);
}

void PrintMemoryUsage() { DefaultAllocator().PrintMemoryUsage(); }

}  // namespace cucache
