// cucache: a caching allocator for CUDA.
//
//   void* p = cucache::Malloc(bytes);
//   cucache::Free(p);
//
// Every function is thread-safe unless it says otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "cucache/error.h"
#include "cucache/export.h"
#include "cucache/free_mode.h"
#include "cucache/graph.h"
#include "cucache/options.h"
#include "cucache/stats.h"
#include "cucache/stream.h"
#include "cucache/tag.h"
#include "cucache/types.h"

namespace cucache {

namespace detail {
struct AllocatorState;
}

// Everything that can be asked of one allocation.
struct Request {
  std::size_t bytes = 0;  // Of one row.
  std::size_t rows = 1;   // Several rows are padded to the device's pitch.
  // A power of two up to 1 GiB, or 0; at least 256 is always given.
  std::size_t alignment = 0;
  MemoryKind kind = MemoryKind::kDevice;
  // -1 is the stream's device, or the allocator's if there is no stream.
  int device = -1;
  StreamRef stream;
};

enum class ReportFormat { kText, kJson };

// What a pressure callback is told.
struct Pressure {
  int device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  std::size_t bytes = 0;  // The request that does not fit.
};
// Returns whether it freed anything. If so the request is tried again, and the
// callback is called again should it still not fit.
using PressureCallback = std::function<bool(const Pressure&)>;
// All callbacks of one stage are exhausted before the next stage's are called.
enum class PressureStage { kDropCaches, kSpill };

class CUCACHE_API CuMemoryAllocator {
 public:
  // Takes its options from the environment, except `report` and `trace`, whose
  // files belong to the process-wide allocator.
  CuMemoryAllocator();
  // Makes no CUDA call. Throws InvalidArgument for a bad option.
  explicit CuMemoryAllocator(const CuAllocatorOptions& options);
  CuMemoryAllocator(const CuMemoryAllocator&) = delete;
  CuMemoryAllocator& operator=(const CuMemoryAllocator&) = delete;
  // Writes the report, waits for the device and releases everything, live
  // blocks included.
  ~CuMemoryAllocator();

  // Size 0 gives null. The block may be used at once by work on `stream`, or
  // without one by work on any stream (see free_mode.h).
  void* Malloc(std::size_t bytes);
  void* Malloc(std::size_t bytes, StreamRef stream);
  // `*pitch` is what cudaMallocPitch would give, or `row_bytes` for one row.
  void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                    std::size_t* pitch);
  void* MallocPitch(std::size_t row_bytes, std::size_t rows, std::size_t* pitch,
                    StreamRef stream);
  // The general form: any kind, device and alignment.
  void* Allocate(const Request& request, std::size_t* pitch = nullptr);

  // Frees a block of any kind and device, from any thread. Work already queued
  // on `stream`, or without one on any stream, may still use it. Null does
  // nothing. Throws BadPointer. A free that waits throws a kernel's fault as
  // DriverError, once the block has been taken back.
  void Free(void* pointer);
  void Free(void* pointer, StreamRef stream);
  // For destructors: writes any error to stderr and returns false.
  bool FreeNoThrow(void* pointer) noexcept;
  bool FreeNoThrow(void* pointer, StreamRef stream) noexcept;

  // Says that work on `stream` also uses the block, up to its Free. A raw
  // stream must live until then. Throws BadPointer.
  void RecordStream(void* pointer, StreamRef stream);

  // With the option long_lived_streams: call before destroying a stream that
  // any call has named. It does not wait for the stream's work.
  void ForgetStream(StreamHandle stream);

  // Runs `wait`, once, and returns what it does. True must mean that it waited
  // for all work on the current device; in a green context
  // cudaDeviceSynchronize does not. Deferred frees are then ready for reuse.
  bool ObserveDeviceWait(const std::function<bool()>& wait);

  // Gives unused memory back to the driver, waiting for work that still uses
  // it, but leaves each pool holding at least `floor` bytes. Returns the bytes
  // given back. Pools then grow as if there had been no earlier peak.
  std::size_t Trim(std::size_t floor = 0);

  // Changes the cap on one device's memory; 0 is no cap, and device -1 is the
  // allocator's. What is unused above it goes back. Live blocks stay, and while
  // they leave no room under the cap, requests fail.
  void SetLimit(std::size_t bytes, int device = -1);
  // Restarts the reported peaks of that device's pools from what they have now.
  void ResetPeakStats(int device = -1);

  // Announces a cudaDeviceReset, which calls on the legacy stream or a
  // long-lived one would not notice. No other thread may use the device (-1 is
  // the allocator's). Its blocks, live ones included, and its Streams are gone.
  void BeforeDeviceReset(int device = -1);

  // When a request does not fit even with the cache empty, callbacks run on
  // the requesting thread with no lock held, and may call Free or Malloc.
  // Removal waits for calls in progress on other threads.
  std::uint64_t AddPressureCallback(
      PressureCallback callback,
      PressureStage stage = PressureStage::kDropCaches);
  void RemovePressureCallback(std::uint64_t id);

  // Device -1 is the allocator's. A pool not yet used has empty statistics.
  CuAllocatorStats GetStats(int device = -1,
                            MemoryKind kind = MemoryKind::kDevice) const;
  // Every pool that has been used. Makes no CUDA call.
  std::vector<CuAllocatorStats> GetAllStats() const;
  // By device, kind and address. Blocks() adds the memory that is not live.
  std::vector<BlockInfo> LiveBlocks() const;
  std::vector<BlockInfo> Blocks() const;
  // The live block that starts at `pointer`, if there is one.
  std::optional<BlockInfo> FindBlock(const void* pointer) const;
  // Whether `pointer` lies anywhere in memory that this allocator holds.
  bool Owns(const void* pointer) const;
  // Whether a request would fit now, without pressure callbacks. An estimate:
  // other threads and processes race with it.
  bool CanAllocate(std::size_t bytes, int device = -1,
                   MemoryKind kind = MemoryKind::kDevice);

  // The usage report, to stderr or to `out`. Makes no CUDA call.
  void PrintMemoryUsage() const;
  void PrintMemoryUsage(std::ostream& out,
                        ReportFormat format = ReportFormat::kText) const;

  // Checks every internal structure and account. Throws Error.
  void SelfCheck() const;

  const CuAllocatorOptions& options() const;
  // Starts afresh with other options. Throws InvalidArgument while a block is
  // live. No other thread may be using the allocator.
  void SetOptions(const CuAllocatorOptions& options);

  const std::shared_ptr<Driver>& driver() const;
  // The device that would serve a Malloc on `stream` from this thread.
  int DeviceOf(StreamRef stream = {});
  // The multiple to which MallocPitch pads rows, and aligns their block.
  std::size_t PitchAlignment(int device = -1);

 private:
  friend struct detail::AllocatorState;
  std::shared_ptr<detail::AllocatorState> state_;
};

// The process-wide allocator. It takes its options from the environment (or
// from SetOptions), follows each thread's current device, and is never
// destroyed, so static destructors may free into it.
CUCACHE_API CuMemoryAllocator& DefaultAllocator();

// The members of the same names, on DefaultAllocator().
CUCACHE_API void* Malloc(std::size_t bytes);
CUCACHE_API void* Malloc(std::size_t bytes, StreamRef stream);
CUCACHE_API void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                              std::size_t* pitch);
CUCACHE_API void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                              std::size_t* pitch, StreamRef stream);
CUCACHE_API void* Allocate(const Request& request,
                           std::size_t* pitch = nullptr);
CUCACHE_API void Free(void* pointer);
CUCACHE_API void Free(void* pointer, StreamRef stream);
CUCACHE_API bool FreeNoThrow(void* pointer, StreamRef stream = {}) noexcept;
CUCACHE_API void RecordStream(void* pointer, StreamRef stream);
CUCACHE_API void ForgetStream(StreamHandle stream);
CUCACHE_API std::size_t Trim(std::size_t floor = 0);
CUCACHE_API void SetLimit(std::size_t bytes, int device = -1);
CUCACHE_API void ResetPeakStats(int device = -1);
CUCACHE_API void BeforeDeviceReset(int device = -1);
CUCACHE_API CuAllocatorStats GetStats(int device = -1,
                                      MemoryKind kind = MemoryKind::kDevice);
CUCACHE_API void PrintMemoryUsage();

}  // namespace cucache
