// Everything behind one Simulator, and the ways in which a call enters it.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "base/fork.h"
#include "driver/sim/calls.h"
#include "driver/sim/memory.h"
#include "driver/sim/streams.h"

namespace cucache::detail::sim {

struct Machine {
  explicit Machine(const SimulatorOptions& chosen)
      : options(chosen),
        ledger(options.prices),
        memory(options, ledger, log),
        races(work, memory, log),
        streams(options.devices, work, races, log) {}

  bool Exists(int device) const {
    return device >= 0 && device < options.devices;
  }
  bool HasContext(int device) const {
    return Exists(device) &&
           (contexts.load(std::memory_order_relaxed) & Only(device)) != 0;
  }
  void CreateContext(int device) {
    if (!HasContext(device)) contexts |= Only(device);
  }

  // Begins a call that needs a context on `device`.
  Status Enter(Call call, int device) {
    if (const Status status = calls.Enter(call); Failed(status)) return status;
    if (!Exists(device)) return Status::kInvalidDevice;
    CreateContext(device);
    return Status::kSuccess;
  }

  // A whole call, whose `body` runs under the lock.
  template <typename Body>
  Status Run(Call call, int device, Body body) {
    if (const Status status = Enter(call, device); Failed(status)) {
      return status;
    }
    const std::lock_guard lock(mutex);
    return body();
  }

  // The same, for a `body` that takes the stream or event behind a handle.
  template <typename Body>
  Status Run(Call call, int device, StreamHandle handle, Body body) {
    return Run(call, device, [&] {
      Stream* stream = streams.Find(handle, device, calls.thread());
      return stream != nullptr ? body(*stream) : Status::kInvalidHandle;
    });
  }
  template <typename Body>
  Status Run(Call call, int device, EventHandle handle, Body body) {
    return Run(call, device, [&] {
      Event* event = streams.Find(handle);
      return event != nullptr ? body(*event) : Status::kInvalidHandle;
    });
  }

  // A call that only orders work, and so has nothing to do when unchecked.
  template <typename Handle, typename Body>
  Status Order(Call call, int device, Handle handle, Body body) {
    return options.checked ? Run(call, device, handle, body)
                           : calls.Enter(call);
  }

  // These two need the lock. A graph may still be being captured.
  Graph* FindGraph(Simulator::GraphHandle handle) {
    if (Capture* capture = streams.CaptureInto(handle)) return &capture->graph;
    const auto found = graphs.find(handle);
    return found != graphs.end() ? &found->second : nullptr;
  }
  Status Unmap(void* address, std::size_t bytes) {
    const Status status = memory.Unmap(address, bytes);
    if (!Failed(status) && options.checked) races.Retire(address, bytes);
    return status;
  }

  const SimulatorOptions options;
  Calls calls;
  std::atomic<DeviceSet> contexts = 0;
  // A reset gives a device's context a new id.
  std::array<std::atomic<unsigned>, kMaxDevices> resets{};

  alignas(64) ForkHeldMutex mutex;  // Guards all that follows.
  ViolationLog log;
  Ledger ledger;
  Memory memory;
  WorkQueue work;
  RaceDetector races;
  Streams streams;
  std::unordered_map<Simulator::GraphHandle, Graph> graphs;
  Simulator::GraphHandle graphs_made = 0;
};

}  // namespace cucache::detail::sim
