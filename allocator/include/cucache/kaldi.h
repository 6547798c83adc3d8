// Takes the place of Kaldi's cudamatrix/cu-allocator.h and cu-allocator.cc, in
// a tree of 2015 or of today. It compiles only inside Kaldi.
//
// Every object is a view of the process-wide allocator. Unless a free mode is
// named (see drop_in.h), calls are ordered on the thread's default stream,
// whether that is the legacy or a per-thread one. All are thread-safe.
#pragma once

// The rest of Kaldi counts on this header for some of these.
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <list>
#include <map>
#include <mutex>
#include <queue>
#include <set>
#include <sstream>
#include <string>
#include <thread>

#include "base/kaldi-common.h"
#include "itf/options-itf.h"
#include "util/stl-utils.h"

#if HAVE_CUDA == 1
#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#endif
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "cucache/driver.h"
#include "cucache/drop_in.h"
#endif

namespace kaldi {

// A field left as it is here defers to cucache's default, or its variable.
struct CuAllocatorOptions {
  // Of 2015.
  BaseFloat memory_factor = 1.25;
  BaseFloat delete_factor = 0.001;
  // Of today.
  bool cache_memory = true;
  BaseFloat memory_proportion = 0;  // Of the free memory, to take at the start.
  int32 num_subregions = 20;        // Has no effect.

  void Register(OptionsItf* po) {
    po->Register("cuda-cache-memory", &cache_memory,
                 "False sends every allocation to CUDA, for memory checkers");
    po->Register("cuda-memory-proportion", &memory_proportion,
                 "Share of the free GPU memory to take at the start; 0 grows "
                 "on demand");
  }

  void Check() const {
    KALDI_ASSERT(delete_factor > 0 && delete_factor < memory_factor - 1);
    KALDI_ASSERT(memory_proportion == 0 ||
                 (memory_proportion >= 0.05 && memory_proportion < 0.99));
  }
};

inline CuAllocatorOptions g_allocator_options;

inline void RegisterCuAllocatorOptions(OptionsItf* po) {
  g_allocator_options.Register(po);
}

#if HAVE_CUDA == 1

// Describes the current device's memory. Either pointer may be null.
inline std::string GetFreeGpuMemory(int64* free, int64* total) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cucache::CuMemoryAllocator& pool = cucache::DefaultAllocator();
  cucache::Driver& driver = *pool.driver();
  driver.Check(driver.MemoryInfo(pool.DeviceOf(), &free_bytes, &total_bytes),
               "query the device's memory");
  if (free != nullptr) *free = free_bytes;
  if (total != nullptr) *total = total_bytes;
  std::ostringstream text;
  text << "free:" << (free_bytes >> 20)
       << "M, used:" << ((total_bytes - free_bytes) >> 20)
       << "M, total:" << (total_bytes >> 20)
       << "M, free/total:" << static_cast<float>(free_bytes) / total_bytes;
  return text.str();
}

class CuMemoryAllocator {
 public:
  CuMemoryAllocator() = default;
  explicit CuMemoryAllocator(const CuAllocatorOptions& opts) {
    SetOptions(opts);
  }

  // The options take effect at the next allocation, when the device has been
  // chosen. Unless they change nothing, no block may be live then.
  void SetOptions(const CuAllocatorOptions& opts) {
    opts.Check();
    const std::lock_guard<ProcessMutex> lock(mutex_);
    opts_ = opts;
    pending_ = true;
  }

  void* Malloc(size_t size) {
    return Allocating([&] { return cucache::detail::DropInKaldiMalloc(size); });
  }
  void* MallocPitch(size_t row_bytes, size_t num_rows, size_t* pitch) {
    return Allocating([&] {
      return cucache::detail::DropInKaldiMallocPitch(row_bytes, num_rows,
                                                     pitch);
    });
  }
  void Free(void* ptr) {
    try {
      cucache::detail::DropInKaldiFree(ptr);
    } catch (const cucache::Error& error) {
      Fail(error);
    }
  }

  void* MallocLocking(size_t size) { return Malloc(size); }
  void* MallocPitchLocking(size_t row_bytes, size_t num_rows, size_t* pitch) {
    return MallocPitch(row_bytes, num_rows, pitch);
  }
  void FreeLocking(void* ptr) { Free(ptr); }

  void PrintMemoryUsage() const {
    std::ostringstream report;
    cucache::DefaultAllocator().PrintMemoryUsage(report);
    KALDI_LOG << report.str();
  }

  // In 2015 "allocated" is in use plus cached.
  size_t MemoryAllocated() const { return cucache::GetStats().held_bytes; }
  size_t MaxMemoryAllocated() const {
    return cucache::GetStats().peak_held_bytes;
  }
  size_t MemoryCached() const {
    const cucache::CuAllocatorStats stats = cucache::GetStats();
    return stats.held_bytes - stats.in_use_bytes;
  }
  // Today it is in use only.
  size_t GetAllocatedMemory() const { return cucache::GetStats().in_use_bytes; }
  size_t GetMaxAllocatedMemory() const {
    return cucache::GetStats().peak_in_use_bytes;
  }

 private:
  // Names the process that holds it, so that a child made by fork does not wait
  // for a thread of its parent.
  class ProcessMutex {
   public:
    void lock() {
      while (holder_.exchange(getpid()) == getpid()) usleep(100);
    }
    void unlock() { holder_ = 0; }

   private:
    std::atomic<pid_t> holder_{0};
  };

  [[gnu::noinline]] static void Fail(const cucache::Error& error) {
    KALDI_ERR << error.what();
  }

  template <typename Call>
  void* Allocating(Call call) {
    try {
      if (pending_.load(std::memory_order_acquire)) ApplyOptions();
      return call();
    } catch (const cucache::Error& error) {
      Fail(error);
      throw;  // Not reached: KALDI_ERR throws.
    }
  }

  // Other threads' allocations wait on the mutex until this is done.
  [[gnu::noinline]] void ApplyOptions() {
    const std::lock_guard<ProcessMutex> lock(mutex_);
    if (!pending_) return;
    cucache::CuMemoryAllocator& pool = cucache::DefaultAllocator();
    cucache::CuAllocatorOptions next = pool.options();
    const CuAllocatorOptions defaults;
    bool changed = false;
    const auto take = [&](auto field, auto& into) {
      if (opts_.*field == defaults.*field || opts_.*field == into) return;
      into = opts_.*field;
      changed = true;
    };
    take(&CuAllocatorOptions::memory_factor, next.memory_factor);
    take(&CuAllocatorOptions::delete_factor, next.delete_factor);
    take(&CuAllocatorOptions::cache_memory, next.cache_memory);
    if (opts_.memory_proportion > 0 && next.initial_reservation == 0) {
      int64 free = 0;
      GetFreeGpuMemory(&free, nullptr);
      next.initial_reservation = static_cast<size_t>(static_cast<double>(free) *
                                                     opts_.memory_proportion);
      changed = true;
    }
    try {
      if (changed) pool.SetOptions(next);
    } catch (const cucache::InvalidArgument& error) {
      KALDI_WARN << "The allocator keeps its options: " << error.what();
    }
    pending_ = false;
  }

  std::atomic<bool> pending_{false};  // Whether opts_ is yet to be applied.
  ProcessMutex mutex_;                // Guards opts_.
  CuAllocatorOptions opts_;
};

inline CuMemoryAllocator g_cuda_allocator;

#endif  // HAVE_CUDA == 1

}  // namespace kaldi
