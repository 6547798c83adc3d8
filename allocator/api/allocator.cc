// The public calls: each tries a fast path, and otherwise goes to the engine.
#include "cucache/allocator.h"

#include "api/fast_path.h"
#include "base/messages.h"

namespace cucache {
namespace {

using detail::Engine;

[[gnu::noinline]] bool RetryFreeNoThrow(Engine& engine, void* pointer,
                                        StreamRef stream) noexcept {
  try {
    RetryFree(engine, pointer, stream);
    return true;
  } catch (const std::exception& error) {
    detail::Warn(error.what());
    return false;
  }
}

// For an allocator that is not the process's.
CuAllocatorOptions OwnOptionsFromEnvironment() {
  CuAllocatorOptions options = CuAllocatorOptions::FromEnvironment();
  options.report.clear();
  options.trace.clear();
  return options;
}

std::atomic<CuMemoryAllocator*> default_allocator{nullptr};

CuAllocatorOptions FollowingTheDevice(CuAllocatorOptions options) {
  if (options.device == kFirstDevice) options.device = kCurrentDevice;
  return options;
}

[[gnu::noinline]] CuMemoryAllocator& MakeDefaultAllocator() {
  static auto* const allocator = new CuMemoryAllocator(
      FollowingTheDevice(CuAllocatorOptions::FromEnvironment()));
  default_allocator.store(allocator, std::memory_order_release);
  return *allocator;
}

// This runs after the program's static destructors, which may free blocks.
[[gnu::destructor]] void ShutDownDefaultAllocator() {
  if (CuMemoryAllocator* allocator = default_allocator) {
    Engine::Of(*allocator).Shutdown();
  }
}

}  // namespace

CuMemoryAllocator::CuMemoryAllocator()
    : CuMemoryAllocator(OwnOptionsFromEnvironment()) {}

CuMemoryAllocator::CuMemoryAllocator(const CuAllocatorOptions& options)
    : engine_(std::make_unique<Engine>(options)) {}

CuMemoryAllocator::~CuMemoryAllocator() {
  engine_->Shutdown();
  Engine::Retire(std::move(engine_));
}

void* CuMemoryAllocator::Malloc(std::size_t bytes) {
  return FastMalloc(*engine_, bytes, {});
}

void* CuMemoryAllocator::Malloc(std::size_t bytes, StreamRef stream) {
  return FastMalloc(*engine_, bytes, stream);
}

[[gnu::noinline, gnu::flatten]] void* CuMemoryAllocator::MallocPitch(
    std::size_t row_bytes, std::size_t rows, std::size_t* pitch) {
  return FastMallocPitch(*engine_, row_bytes, rows, pitch, {});
}

[[gnu::noinline, gnu::flatten]] void* CuMemoryAllocator::MallocPitch(
    std::size_t row_bytes, std::size_t rows, std::size_t* pitch,
    StreamRef stream) {
  return FastMallocPitch(*engine_, row_bytes, rows, pitch, stream);
}

void* CuMemoryAllocator::Allocate(const Request& request, std::size_t* pitch) {
  const bool plain = request.kind == MemoryKind::kDevice &&
                     (request.alignment & (request.alignment - 1)) == 0 &&
                     request.alignment <= kMinAlignment;
  if (!plain) return engine_->Allocate(request, pitch);
  if (request.device != -1) return AllocateUnbound(*engine_, request, pitch);
  std::size_t unused = 0;
  return MallocPitch(request.bytes, request.rows,
                     pitch != nullptr ? pitch : &unused, request.stream);
}

void CuMemoryAllocator::Free(void* pointer) {
  if (!TryFree(*engine_, pointer, {})) [[unlikely]] {
    RetryFree(*engine_, pointer, {});
  }
}

void CuMemoryAllocator::Free(void* pointer, StreamRef stream) {
  if (!TryFree(*engine_, pointer, stream)) RetryFree(*engine_, pointer, stream);
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer) noexcept {
  return TryFree(*engine_, pointer, {}) ||
         RetryFreeNoThrow(*engine_, pointer, {});
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  return TryFree(*engine_, pointer, stream) ||
         RetryFreeNoThrow(*engine_, pointer, stream);
}

void CuMemoryAllocator::SetOptions(const CuAllocatorOptions& options) {
  engine_->CheckUnused();
  auto next = std::make_unique<Engine>(
      this == default_allocator ? FollowingTheDevice(options) : options);
  next->Inherit(*engine_);
  engine_.swap(next);
  Engine::Retire(std::move(next));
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

}  // namespace cucache
