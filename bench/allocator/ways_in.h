// cucache as a contestant, through each of the calls that a program may use.
#pragma once

#include <new>
#include <vector>

#include "bench/allocator/contestant.h"
#include "bench/allocator/device.h"
#include "cucache/allocator.h"
#include "cucache/cucache.h"
#include "cucache/driver.h"
#include "cucache/free_mode.h"

namespace bench {

// The defaults, whatever the environment says.
inline cucache::CuAllocatorOptions DefaultOptions(
    cucache::Source source = cucache::Source::kSegments) {
  cucache::CuAllocatorOptions options;
  options.backend = cucache::Backend::kCuda;
  options.source = source;
  return options;
}

// With a stream in every call, as the peers have.
class CucacheOnStreams {
 public:
  using Exhausted = cucache::OutOfMemory;
  enum class Naming {
    kStream,
    kRaw,
    kLegacy,  // Where a workload has several streams, it is kStream.
  };

  CucacheOnStreams(const Setting& setting, Naming naming,
                   const cucache::CuAllocatorOptions& options)
      : allocator_(options),
        naming_(naming == Naming::kLegacy && setting.streams.size() > 1
                    ? Naming::kStream
                    : naming) {}

  cucache::StreamRef Name(cudaStream_t stream) {
    if (naming_ == Naming::kLegacy) return cucache::LegacyStream();
    if (naming_ == Naming::kRaw) return stream;
    return borrowed_.emplace_back(allocator_, stream);
  }

  void* Malloc(std::size_t bytes, cucache::StreamRef stream) {
    return allocator_.Malloc(bytes, stream);
  }
  void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                    cucache::StreamRef stream) {
    std::size_t pitch;
    return allocator_.MallocPitch(row_bytes, rows, &pitch, stream);
  }
  void Free(void* pointer, std::size_t, cucache::StreamRef stream) {
    allocator_.Free(pointer, stream);
  }

  cucache::CuMemoryAllocator& get() { return allocator_; }

 private:
  cucache::CuMemoryAllocator allocator_;
  Naming naming_;
  std::vector<cucache::Stream> borrowed_;
};

inline Entry EnterOnStream(std::string name,
                           const cucache::CuAllocatorOptions& options) {
  return Enter<CucacheOnStreams>(std::move(name),
                                 CucacheOnStreams::Naming::kStream, options);
}

class CucacheStreamless {
 public:
  using Exhausted = cucache::OutOfMemory;

  // Another contestant, or the environment, may have chosen a mode.
  explicit CucacheStreamless(const Setting& = {}) {
    cucache::SetFreeMode(cucache::FreeMode::kDefault);
  }

  void* Malloc(std::size_t bytes, cudaStream_t) {
    return allocator_.Malloc(bytes);
  }
  void* MallocPitch(std::size_t row_bytes, std::size_t rows, cudaStream_t) {
    std::size_t pitch;
    return allocator_.MallocPitch(row_bytes, rows, &pitch);
  }
  void Free(void* pointer, std::size_t, cudaStream_t) {
    allocator_.Free(pointer);
  }

  cucache::CuMemoryAllocator& get() { return allocator_; }

 private:
  cucache::CuMemoryAllocator allocator_{DefaultOptions()};
};

// The C namesakes of cudaMalloc and cudaFree. They use the process-wide
// allocator, which never dies and so is emptied instead.
class CucacheDropIn {
 public:
  using Exhausted = std::bad_alloc;

  explicit CucacheDropIn(const Setting& = {},
                         cucache::FreeMode mode = cucache::FreeMode::kDefault) {
    cucache::DefaultAllocator().SetOptions(DefaultOptions());
    cucache::SetFreeMode(mode);
  }
  ~CucacheDropIn() { cucache::DefaultAllocator().SetOptions(DefaultOptions()); }

  static void* Malloc(std::size_t bytes, cudaStream_t) {
    void* pointer;
    Check(cucacheMalloc(&pointer, bytes));
    return pointer;
  }
  static void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                           cudaStream_t) {
    void* pointer;
    std::size_t pitch;
    Check(cucacheMallocPitch(&pointer, &pitch, row_bytes, rows));
    return pointer;
  }
  static void Free(void* pointer, std::size_t, cudaStream_t) {
    Check(cucacheFree(pointer));
  }
};

}  // namespace bench
