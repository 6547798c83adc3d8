// What a call that names no stream does, in every allocator of the process.
#pragma once

#include <string_view>

#include "cucache/export.h"

namespace cucache {

// What such a free does about work that may still be using the block.
enum class FreeMode {
  // Waits for the block's device, as cudaFree does.
  kWait,
  // Holds the block back until a wait for the whole device has covered it, and
  // makes that wait once in many frees. The memory is safe on every stream.
  kDeferred,
  // Never waits. Allocations and frees are ordered on the thread's default
  // stream, and work on any other stream is not protected.
  kAsync,
  // Malloc and Free are deferred, whatever replaces cudaFree by name waits, and
  // Kaldi's header is ordered on the default stream.
  kDefault,
};

// "wait", "deferred", "async" or "default", and back. The second throws
// InvalidArgument.
CUCACHE_API const char* Name(FreeMode mode);
CUCACHE_API FreeMode ParseFreeMode(std::string_view text);

// Takes the place of CUCACHE_FREE_MODE. Blocks may be live.
CUCACHE_API void SetFreeMode(FreeMode mode);
// Throws InvalidArgument for a bad variable.
CUCACHE_API FreeMode GetFreeMode();

}  // namespace cucache
