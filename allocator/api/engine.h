// What a CuMemoryAllocator is. Its general paths are in allocate.cc and
// free.cc, and its life and queries in engine.cc. fast_path.h and raw_path.h
// bypass it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "api/devices.h"
#include "api/pressure.h"
#include "api/thread_state.h"
#include "base/fork.h"
#include "cucache/allocator.h"
#include "report/recorder.h"
#include "report/usage_report.h"

namespace cucache::detail {

class Engine {
 public:
  explicit Engine(const CuAllocatorOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  static Engine& Of(const CuMemoryAllocator& allocator) {
    return *allocator.engine_;
  }
  // Releases its memory and destroys it, as soon as that can harm no capture.
  static void Retire(std::unique_ptr<Engine> engine) noexcept;

  // Whether a thread or Stream with this key may use its pool and lane.
  [[gnu::always_inline]] bool Bound(std::uint64_t key) const {
    return key == key_.load(std::memory_order_relaxed);
  }

  // The same for this thread, where that takes asking for its current device.
  bool BoundToCurrentDevice();

  // An engine that records adds this to the keys that it gives out, which keeps
  // its calls off the paths that do not.
  static constexpr std::uint64_t kRecording = 4;
  // Null if it does not record.
  Recorder* recorder() {
    if (has_recorder_.load(std::memory_order_acquire)) return recorder_.get();
    return options_.trace.empty() ? nullptr : OpenRecorder();
  }

  void* Allocate(const Request& request, std::size_t* pitch,
                 KnownId known = {});
  void Free(void* pointer, StreamRef stream, KnownId known = {});
  void RecordStream(void* pointer, StreamRef stream);

  std::shared_ptr<GraphMemory> OpenScope();
  void CloseScope(const GraphMemory& scope);
  void ReleaseScope(GraphMemory& scope);

  std::size_t Trim(std::size_t floor);
  void BeforeDeviceReset(int device);
  bool CanAllocate(std::size_t bytes, int device, MemoryKind kind);

  // Empty in a forked child, where the pools' locks may be held for ever.
  CuAllocatorStats Stats(int device, MemoryKind kind);
  std::vector<CuAllocatorStats> AllStats();
  std::vector<BlockInfo> Blocks(bool live_only);
  std::optional<BlockInfo> FindBlock(const void* pointer);
  bool Owns(const void* pointer);
  Usage GetUsage();
  // Writes the report and the rest of the trace.
  void Shutdown() noexcept;
  // Throws InvalidArgument if a block is live or a graph keeps one.
  void CheckUnused();
  // Takes over `other`'s callbacks, and its trace if that is to the same file.
  void Inherit(Engine& other);

  const CuAllocatorOptions& options() const { return options_; }
  // Throws DriverError in a forked child.
  Devices& devices() {
    if (forked_) [[unlikely]] {
      ThrowForked();
    }
    return devices_;
  }
  PressureCallbacks& pressure() { return *pressure_; }
  bool forked() const { return forked_; }

 private:
  static void InstallForkHandlers();
  [[noreturn]] static void ThrowForked();

  Status WaitForDevices();
  void ReleaseEverything();

  // Turns a call without a stream into a synchronous one where options say so.
  StreamRef Effective(StreamRef stream) const;
  Recorder* OpenRecorder();
  // The scopes that take a block from this call.
  Graphs ScopesFor(bool capturing);
  // The same, for a call that must go through even with no scope open.
  void KeepForGraphs(bool capturing, Graphs* graphs);

  // allocate.cc
  Need Measure(const Request& request, int device, std::size_t* pitch);
  void* Obtain(Pool& pool, const Need& need, const Caller& caller, bool scoped);
  void Bind(Pool& pool, const Caller& caller, StreamRef stream);
  [[noreturn]] void ThrowOutOfMemory(Pool& pool, const Need& need);

  // free.cc
  Pool& Locate(const void* pointer, const char* action, Tenancy* tenancy);
  [[noreturn]] void ThrowBadPointer(const void* pointer, const char* action);
  Departure Depart(Pool& pool, const Tenancy& tenancy, StreamRef stream,
                   KnownId known, Caller* caller);
  bool WaitFor(Pool& pool, Departure* departure, bool everything);

  // id_ while the fast paths are open, and otherwise a value that nothing has.
  std::atomic<std::uint64_t> key_;
  const std::uint64_t id_;
  const CuAllocatorOptions options_;
  const bool observed_;  // Every call must take the general path.
  bool forked_ = false;
  Devices devices_{options_};
  std::unique_ptr<PressureCallbacks> pressure_;

  std::atomic<bool> has_recorder_{false};  // Publishes recorder_.
  std::atomic<bool> any_scope_{false};

  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<Recorder> recorder_;
  Graphs scopes_;  // Those that are open.
  // For captures with no scope. It is never released.
  std::shared_ptr<GraphMemory> unscoped_;
};

}  // namespace cucache::detail
