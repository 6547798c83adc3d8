// What a CuMemoryAllocator is made of.
#pragma once

#include <memory>

#include "api/captures.h"
#include "api/free_mode.h"
#include "api/observers.h"
#include "api/pools.h"
#include "api/pressure.h"
#include "api/scopes.h"
#include "api/shortcuts.h"
#include "cucache/allocator.h"
#include "order/stream_resolver.h"
#include "report/usage_report.h"

namespace cucache::detail {

struct AllocatorState {
  // Throws InvalidArgument for a bad option.
  explicit AllocatorState(const CuAllocatorOptions& chosen);

  static AllocatorState& Of(const CuMemoryAllocator& allocator) {
    return *allocator.state_;
  }

  // Throws DriverError.
  void CheckNotForked() const {
    if (forked) [[unlikely]] {
      ThrowForked();
    }
  }
  // What a call's stream argument comes to, given the free mode and options.
  StreamRef Effective(StreamRef stream) const {
    if (options.wait_on_free &&
        (stream == StreamRef() || stream == StreamRef::ThreadDefault())) {
      return StreamRef::Synchronous();
    }
    return stream.Or(OrderOf(KnownFreeMode(), StreamRef::Deferred()));
  }
  // The name under which the hit may serve this caller's later calls on `pool`,
  // or 0 if each needs the slow function.
  StreamKey OpenShortcut(Pool& pool, const Caller& caller);

  // Whether cudaMalloc and cudaFree would be refused now, as this thread is
  // capturing a graph with no GraphScope open. If so the capture is ruined, as
  // it would be by them. This sees a capture on a blocking stream, one that the
  // gate is shut for, and one that this thread has named in a call.
  bool CaptureRefusesCall() noexcept;
  // Each says that one cannot `action` if so, and the first throws DriverError.
  void ThrowIfCaptureRefuses(const char* action);
  void WarnIfCaptureRefuses(const char* action) noexcept;
  // If `device` has been reset, every allocator forgets what it had there.
  // Returns whether any did.
  bool NoticeReset(int device);
  // Notices every reset, and every graph that has gone.
  void CatchUp();
  // A graph that has been destroyed goes only when its launches have finished.
  // Waits for them if graphs have memory in `pool`, and returns whether it did.
  bool AwaitGraphs(Pool& pool);

  // The allocator's calls of these names.
  void ForgetStream(StreamHandle stream);
  void BeforeDeviceReset(int device);

  // Empty in a forked child.
  std::vector<CuAllocatorStats> AllStats() const;
  std::vector<BlockInfo> Blocks(bool live_only) const;
  Usage GetUsage();
  // See Pool::Available. Throws DriverError.
  std::size_t Available(int device, MemoryKind kind, std::size_t size);
  // Writes the report and the rest of the trace.
  void Shutdown() noexcept;

  Shortcuts shortcuts;  // First, where the hit finds it with no offset.
  const CuAllocatorOptions options;
  // It was in use when this process was forked, and its locks may be held for
  // ever. Changes only while the child has one thread.
  bool forked = false;
  Devices devices{options};
  StreamResolver streams{devices, options.long_lived_streams};
  Pools pools{options, devices};
  Scopes scopes{pools};
  Observers observers{options, devices};
  mutable Captures captures{devices, pools, scopes, observers};
  std::unique_ptr<PressureCallbacks> pressure =
      std::make_unique<PressureCallbacks>();

 private:
  [[noreturn]] static void ThrowForked();
};

// Makes one, and enters it among the allocators of the process.
std::shared_ptr<AllocatorState> MakeState(const CuAllocatorOptions& options);
// The process-wide allocator follows the current device, whatever they say.
CuAllocatorOptions OptionsFor(const CuMemoryAllocator& allocator,
                              const CuAllocatorOptions& options);
// The allocators of the process that have called their driver, and those for
// which that is CUDA.
std::vector<std::shared_ptr<AllocatorState>> StartedAllocators();
std::vector<std::shared_ptr<AllocatorState>> AllocatorsOnCuda();
// The pools of the process's other allocators that draw on the same memory as
// `pool`, which is one of `state`'s.
std::vector<std::shared_ptr<Pool>> RivalsOf(AllocatorState& state,
                                            const Pool& pool);
// Releases its memory and destroys it, as soon as that can harm no capture.
void Retire(std::shared_ptr<AllocatorState> state) noexcept;

}  // namespace cucache::detail
