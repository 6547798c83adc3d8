// What a CuMemoryAllocator is made of.
#pragma once

#include <memory>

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
// The allocators of the process that have called CUDA itself.
std::vector<std::shared_ptr<AllocatorState>> AllocatorsOnCuda();
// The pools of the process's other allocators that draw on the same memory as
// `pool`, which is one of `state`'s.
std::vector<std::shared_ptr<Pool>> RivalsOf(AllocatorState& state,
                                            const Pool& pool);
// Releases its memory and destroys it, as soon as that can harm no capture.
void Retire(std::shared_ptr<AllocatorState> state) noexcept;

}  // namespace cucache::detail
