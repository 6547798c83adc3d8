// cucache as a contestant, through each of the calls that a program may use.
#pragma once

#include <optional>
#include <type_traits>

#include "bench/allocator/allocators.h"
#include "cucache/cucache.h"
#include "cucache/drop_in.h"

namespace bench {

// On a cucache::Stream or a RawStream, which all of a workload's threads share.
template <typename Stream>
class CucacheOn {
 public:
  using Exhausted = cucache::OutOfMemory;

  explicit CucacheOn(const cucache::CuAllocatorOptions& options)
      : allocator_(options) {}

  void* Malloc(std::size_t bytes) { return allocator_.Malloc(bytes, ref_); }
  void* MallocPitch(std::size_t row_bytes, std::size_t rows) {
    std::size_t pitch;
    return allocator_.MallocPitch(row_bytes, rows, &pitch, ref_);
  }
  void Free(void* pointer, std::size_t) { allocator_.Free(pointer, ref_); }

 private:
  cucache::StreamRef Named() {
    if constexpr (std::is_same_v<Stream, cucache::Stream>) {
      return borrowed_.emplace(allocator_, raw_.get());
    }
    return raw_.get();
  }

  RawStream raw_;  // It outlives the allocator, as long_lived_streams promises.
  cucache::CuMemoryAllocator allocator_;
  std::optional<cucache::Stream> borrowed_;
  cucache::StreamRef ref_ = Named();
};

// The C namesakes of cudaMalloc and cudaFree. They use the process-wide
// allocator, which never dies and so is emptied instead.
class CucacheFromC {
 public:
  using Exhausted = std::bad_alloc;

  explicit CucacheFromC(cucache::FreeMode mode) {
    cucache::DefaultAllocator().SetOptions(Cucache::Options());
    cucache::SetFreeMode(mode);
  }
  ~CucacheFromC() {
    cucache::DefaultAllocator().SetOptions(Cucache::Options());
  }

  static void* Malloc(std::size_t bytes) {
    void* pointer;
    Check(cucacheMalloc(&pointer, bytes));
    return pointer;
  }
  static void* MallocPitch(std::size_t row_bytes, std::size_t rows) {
    void* pointer;
    std::size_t pitch;
    Check(cucacheMallocPitch(&pointer, &pitch, row_bytes, rows));
    return pointer;
  }
  static void Free(void* pointer, std::size_t) { Check(cucacheFree(pointer)); }
};

}  // namespace bench
