#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <thread>
#include <utility>

#include "cucache/error.h"
#include "cucache/simulator.h"

namespace cucache::trace {

// This computer could not simulate a replay. It is no OutOfMemory, since it
// says nothing about the device.
class HostLimit : public Error {
 public:
  using Error::Error;
};

// The simulator in its timing mode, for threads that take turns. It adds the
// two things that a replay needs.
class SimulatedDevice final : public Simulator {
 public:
  // A capacity of 0 is the simulator's default.
  SimulatedDevice(int devices, std::size_t capacity);

  // The timing mode captures no graphs, but the allocator only ever asks. From
  // now on `stream` is in that capture, or with 0 in none.
  void SetCapture(StreamHandle stream, std::uint64_t capture);
  void EndCaptures() { captures_.clear(); }
  // The graph of that capture, or every graph, has been destroyed.
  void DropGraph(std::uint64_t capture) { tokens_.erase(capture); }
  void DropGraphs() { tokens_.clear(); }

  // Simulated memory takes addresses of the host's, which `ulimit -v` can cap.
  bool host_refused() const { return host_refused_; }

  Status QueryCapture(int device, StreamHandle stream,
                      CaptureInfo* info) override;
  Status AttachToCapture(int device, StreamHandle stream,
                         std::shared_ptr<void> token) override;
  Status Allocate(int device, MemoryKind kind, std::size_t bytes,
                  void** pointer) override;
  Status AllocatePitch(int device, std::size_t row_bytes, std::size_t rows,
                       void** pointer, std::size_t* pitch) override;
  Status ReserveAddresses(int device, std::size_t bytes,
                          void** address) override;

 private:
  // A per-thread stream has one handle for all threads.
  using StreamName = std::pair<StreamHandle, std::thread::id>;
  static StreamName NameOf(StreamHandle stream);

  // Passes on the outcome of a call that wanted `bytes` of the device.
  Status Watch(Status status, int device, std::size_t bytes);

  std::map<StreamName, std::uint64_t> captures_;
  std::multimap<std::uint64_t, std::shared_ptr<void>> tokens_;  // By capture.
  bool host_refused_ = false;
};

}  // namespace cucache::trace
