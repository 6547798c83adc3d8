// The one seam between cucache and a device. CUDA and the simulated device
// (simulator.h) implement it, and one contract suite holds them to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "cucache/export.h"
#include "cucache/types.h"

namespace cucache {

// cudaStreamLegacy and cudaStreamPerThread.
inline StreamHandle LegacyStream() { return reinterpret_cast<StreamHandle>(1); }
inline StreamHandle PerThreadStream() {
  return reinterpret_cast<StreamHandle>(2);
}
// Whether `stream` is null or one of those two, whose meaning depends on the
// thread and its current device.
inline bool IsDefaultStream(StreamHandle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 2;
}

// What a request of this size really takes from a device: whole 2 MiB pages
// above 1 MiB, and multiples of 512 bytes below.
constexpr std::size_t DriverFootprint(std::size_t bytes) {
  const std::size_t unit = bytes > (1U << 20) ? 2U << 20 : 512;
  return (bytes + unit - 1) / unit * unit;
}

struct DeviceInfo {
  std::string name;
  std::size_t total_bytes = 0;
  std::size_t texture_alignment = 512;
  int compute_major = 0;
  int compute_minor = 0;
  bool managed_memory = false;
  bool concurrent_managed_access = false;
};

struct CaptureInfo {
  // The stream is capturing a graph, or its capture was invalidated. For the
  // legacy stream: a blocking stream is capturing, so it must not be used.
  bool capturing = false;
  std::uint64_t id = 0;  // Of the capture; 0 where it is unknown.
};

using PhysicalHandle = std::uint64_t;

// Every call is thread-safe, and:
//  - acts on `device`, whichever is current, and leaves the thread's current
//    device as it was, creating a context on no other device;
//  - runs in the relaxed capture mode where CUDA would otherwise refuse it;
//  - reports its failure by its result alone, leaving none of its own in CUDA's
//    last-error slot, and may leave its outputs unwritten when it fails;
//  - reads a null stream as the legacy stream.
// The CUDA driver stops calling CUDA once the process is exiting (kUnloading)
// and in a forked child (kNotInitialized).
class CUCACHE_API Driver {
 public:
  virtual ~Driver() = default;

  virtual Backend backend() const = 0;
  // For messages: "out of memory (CUDA error 2)".
  virtual std::string Describe(Status status) const = 0;

  // Devices. Only SetDevice, MemoryInfo and SynchronizeDevice create a context.
  virtual Status DeviceCount(int* count) = 0;
  virtual Status CurrentDevice(int* device) = 0;
  virtual Status SetDevice(int device) = 0;
  virtual Status GetDeviceInfo(int device, DeviceInfo* info) = 0;
  virtual Status MemoryInfo(int device, std::size_t* free_bytes,
                            std::size_t* total_bytes) = 0;
  // Whether the process has used `device`. True where that cannot be told.
  virtual bool HasContext(int device) = 0;
  // kForeignContext if the thread's context is neither primary nor green.
  virtual Status CheckContext() = 0;
  virtual Status SynchronizeDevice(int device) = 0;
  // Tells the device's primary context from those before and after a reset. 0
  // if it has none, or if that cannot be told.
  virtual std::uint64_t ContextId(int device) = 0;
  // Whether kernels on `peer`, which has a context, can reach the memory of
  // `device` at `pointer`. False if there is no such memory.
  virtual bool PeerReaches(int device, const void* pointer, int peer) = 0;

  // Memory. Sizes are never 0. Pinned memory is portable and mapped.
  virtual Status Allocate(int device, MemoryKind kind, std::size_t bytes,
                          void** pointer) = 0;
  virtual Status AllocatePitch(int device, std::size_t row_bytes,
                               std::size_t rows, void** pointer,
                               std::size_t* pitch) = 0;
  virtual Status Release(int device, MemoryKind kind, void* pointer) = 0;

  // Queued on `stream`, between any two kinds of memory or devices. `device`
  // is the stream's. Pageable host memory is safe to reuse or to read only
  // after the stream has been waited for.
  virtual Status Copy(int device, void* to, const void* from, std::size_t bytes,
                      StreamHandle stream) = 0;
  virtual Status Copy2D(int device, void* to, std::size_t to_pitch,
                        const void* from, std::size_t from_pitch,
                        std::size_t row_bytes, std::size_t rows,
                        StreamHandle stream) = 0;
  // Between the memory of two devices. Unless they can be peers, the two above
  // reach mapped memory only from a stream of its own device.
  virtual Status CopyPeer(int device, void* to, int to_device, const void* from,
                          int from_device, std::size_t bytes,
                          StreamHandle stream) = 0;
  virtual Status Fill(int device, void* to, unsigned char value,
                      std::size_t bytes, StreamHandle stream) = 0;

  // Streams. Those created here are non-blocking. StreamId and StreamDevice
  // take neither a default nor a capturing stream: ask QueryCapture first.
  virtual Status CreateStream(int device, StreamHandle* stream) = 0;
  virtual Status DestroyStream(int device, StreamHandle stream) = 0;
  virtual Status StreamId(StreamHandle stream, std::uint64_t* id) = 0;
  virtual Status StreamDevice(StreamHandle stream, int* device) = 0;
  // Never harms a capture. `device` matters for the default streams alone.
  virtual Status QueryCapture(int device, StreamHandle stream,
                              CaptureInfo* info) = 0;
  virtual Status SynchronizeStream(int device, StreamHandle stream) = 0;

  // Gives `token` to the graph that `stream` is capturing. It is dropped once
  // that graph, its clones and its executables have gone and their launches
  // have finished, on a thread that must make no CUDA call. The result is
  // kCaptureInvalidated if there will be no such graph.
  virtual Status AttachToCapture(int device, StreamHandle stream,
                                 std::shared_ptr<void> token) = 0;
  // kCaptureUnsupported if a capture that this thread began forbids it to call
  // cudaMalloc and cudaFree. As those calls do, this ruins that capture.
  virtual Status RefuseInOwnCapture(int device) = 0;

  // Events, without timing. `device` is the event's, except in WaitEvent,
  // where it is the stream's. QueryEvent gives kSuccess or kNotReady.
  virtual Status CreateEvent(int device, EventHandle* event) = 0;
  virtual Status DestroyEvent(int device, EventHandle event) = 0;
  virtual Status RecordEvent(int device, EventHandle event,
                             StreamHandle stream) = 0;
  virtual Status QueryEvent(int device, EventHandle event) = 0;
  virtual Status SynchronizeEvent(int device, EventHandle event) = 0;
  virtual Status WaitEvent(int device, StreamHandle stream,
                           EventHandle event) = 0;

  // Virtual memory: one cuMem* call each. MappingGranularity gives
  // kNotSupported on a device without the API. GrantAccess opens a range to
  // `device` and to every device that can be its peer. Unmap may span several
  // whole mappings, and does not wait for work that uses them.
  virtual Status MappingGranularity(int device, std::size_t* bytes) = 0;
  virtual Status ReserveAddresses(int device, std::size_t bytes,
                                  void** address) = 0;
  virtual Status FreeAddresses(int device, void* address,
                               std::size_t bytes) = 0;
  virtual Status CreatePhysical(int device, std::size_t bytes,
                                PhysicalHandle* handle) = 0;
  virtual Status ReleasePhysical(int device, PhysicalHandle handle) = 0;
  virtual Status Map(int device, void* address, std::size_t bytes,
                     PhysicalHandle handle) = 0;
  virtual Status GrantAccess(int device, void* address, std::size_t bytes) = 0;
  virtual Status Unmap(int device, void* address, std::size_t bytes) = 0;
  // After a refused grant, makes later chunks and grants ask for less: first no
  // RDMA, and then only the peers in use. Says what that gives up, or gives
  // null if there is nothing left to.
  virtual const char* LowerMappingDemands(int /*device*/, Status /*refusal*/) {
    return nullptr;
  }

  // Tells memory checkers, through NVTX, that a range is a pool's, and which
  // blocks inside it are live. A block names the start of its heap.
  virtual bool CanAnnounce() const { return true; }
  virtual void AnnounceHeap(void* /*heap*/, std::size_t /*bytes*/) {}
  virtual void RetractHeap(void* /*heap*/) {}
  virtual void AnnounceBlock(void* /*heap*/, void* /*block*/,
                             std::size_t /*bytes*/) {}
  virtual void RetractBlock(void* /*block*/) {}

  // Unless `status` is kSuccess, throws a DriverError that reads
  // "cannot <action>: <why>".
  void Check(Status status, const char* action) const {
    if (status != Status::kSuccess) Throw(status, action);
  }

 private:
  [[noreturn]] void Throw(Status status, const char* action) const;
};

// The process's driver for a backend; neither is ever destroyed. Makes no CUDA
// call. Throws DriverError for kCuda in a build without the toolkit, and
// InvalidArgument for kDefault when CUCACHE_BACKEND names no backend.
CUCACHE_API std::shared_ptr<Driver> GetDriver(Backend backend);

// Whether this build has the CUDA driver and CUDA finds a device. If not,
// `why_not`, when given, receives the reason.
CUCACHE_API bool CudaAvailable(std::string* why_not = nullptr);

}  // namespace cucache
