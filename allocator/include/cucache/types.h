// The vocabulary that every other header shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "cucache/export.h"

// CUDA's own tags, so that no CUDA header is needed to name a handle.
struct CUstream_st;
struct CUevent_st;

namespace cucache {

// These are named before they are defined. Only a first declaration may have
// the mark, so all of those are here.
class CUCACHE_API CuMemoryAllocator;
class CUCACHE_API Driver;
class CUCACHE_API GraphScope;
class CUCACHE_API StreamRef;
class CUCACHE_API VirtualBuffer;
class CUCACHE_API VirtualManager;

using StreamHandle = CUstream_st*;  // cudaStream_t
using EventHandle = CUevent_st*;    // cudaEvent_t

enum class Backend {
  kDefault,  // What CUCACHE_BACKEND names, or else kCuda.
  kCuda,
  kSim,
};

// Where a pool gets its memory.
enum class Source {
  kSegments,  // A few large cudaMalloc calls, split and merged.
  kMapped,    // Reserved addresses, with physical memory mapped on demand.
  kDirect,    // One cudaMalloc or cudaMallocPitch for each block.
};

// What a pool gives up first when streams want the same memory.
enum class Prefer {
  kMemory,   // Keeps to memory_factor, with fences, waits and releases.
  kOverlap,  // Makes none of those while the device and the limit have room.
};

enum class MemoryKind {
  kDevice,
  kPinned,  // Page-locked host memory, which every device can also address.
  kManaged,
};
inline constexpr int kMemoryKinds = 3;

// The outcome of a driver call. The values are cudaError_t's, and any other
// CUDA error passes through unchanged.
enum class Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kUnloading = 4,
  kInvalidPitch = 12,
  kInsufficientDriver = 35,
  kForeignContext = 49,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidHandle = 400,
  kNotReady = 600,
  kIllegalAddress = 700,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kUnknown = 999,
};

// Every block starts at a multiple of this, and its size is one too.
inline constexpr std::size_t kMinAlignment = 256;

// The names that options, traces and reports use: "sim", "direct", "pinned".
CUCACHE_API const char* Name(Backend backend);
CUCACHE_API const char* Name(Source source);
CUCACHE_API const char* Name(Prefer prefer);
CUCACHE_API const char* Name(MemoryKind kind);

// "1.50 GiB", "256 B".
CUCACHE_API std::string FormatBytes(std::size_t bytes);

// Reads "4096", "1.5GiB", "512 MB" or "8g". KB, MB, GB and TB are decimal; KiB
// and a bare K, and so on, are binary. Throws InvalidArgument.
CUCACHE_API std::size_t ParseBytes(std::string_view text);

}  // namespace cucache
