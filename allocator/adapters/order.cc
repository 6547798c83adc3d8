#include "adapters/order.h"

#include <cstdlib>
#include <string>

namespace cucache {
namespace {

using detail::free_mode;
using detail::FreeMode;

FreeMode ModeFromEnvironment() {
  const char* text = std::getenv("CUCACHE_ASYNC_FREE");
  if (text == nullptr || *text == '\0') return FreeMode::kWaits;
  // Any boolean option will do to read it the way that the others are read.
  CuAllocatorOptions parsed;
  try {
    parsed.Set("nvtx", text);
  } catch (const InvalidArgument&) {
    throw InvalidArgument("CUCACHE_ASYNC_FREE: '" + std::string(text) +
                          "' is not a boolean; use 1 or 0");
  }
  return parsed.nvtx ? FreeMode::kAsync : FreeMode::kWaits;
}

}  // namespace

void SetAsyncFree(bool on) {
  free_mode = on ? FreeMode::kAsync : FreeMode::kWaits;
}

StreamRef DropInOrder() {
  if (FreeMode mode = free_mode; mode == FreeMode::kUnread) {
    free_mode.compare_exchange_strong(mode, ModeFromEnvironment());
  }
  return detail::FreeIsAsync() ? StreamRef() : StreamRef::Synchronous();
}

namespace detail {

constinit std::atomic<FreeMode> free_mode = FreeMode::kUnread;

[[gnu::noinline]] void* MallocInDropInOrder(std::size_t bytes) {
  return Malloc(bytes, DropInOrder());
}

void* DropInMalloc(std::size_t bytes) { return MallocLikeCuda(bytes); }

void DropInFree(void* pointer) noexcept {
  FreeNoThrow(pointer, FreeIsAsync() ? StreamRef() : StreamRef::Synchronous());
}

}  // namespace detail
}  // namespace cucache
