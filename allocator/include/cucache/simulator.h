// A simulated device: a Driver that needs no GPU, and that takes the least
// forgiving reading wherever CUDA promises nothing. docs/simulator.md has the
// rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cucache/driver.h"
#include "cucache/prices.h"

namespace cucache {

namespace detail::sim {
struct Machine;
}

struct SimulatorOptions {
  int devices = 1;                               // 1 to 64.
  std::size_t capacity = std::size_t{80} << 30;  // Of each device.
  // False is for timing: work runs as it is queued, nothing is checked, there
  // is no graph capture, and bytes do not follow a physical handle to another
  // address. Capacity, accounts, call counts and costs still hold.
  bool checked = true;

  std::size_t pinned_capacity = std::size_t{256} << 30;  // Of the host.
  // How much of each new allocation is filled with 0xFF, a NaN. The rest is
  // left untouched, so that it costs no host memory.
  std::size_t junk_bytes = 4096;
  // Whether cudaFree waits for the device. If not, releasing memory that
  // unfinished work uses is a violation.
  bool release_waits = false;
  // Whether cudaFree ruins its device's captures even in the relaxed mode.
  bool release_ruins_capture = true;
  bool managed_memory = true;
  bool concurrent_managed_access = true;
  bool peer_access = true;  // Whether the devices can be each other's peers.
  bool virtual_memory = true;
  std::size_t max_reservation = SIZE_MAX;  // For one ReserveAddresses.
  Prices prices = {};  // Behind Costs(). They slow nothing down.
};

// Thread-safe. Every pointer it returns is host memory that can be read and
// written. Queued work stays unfinished until something waits for it.
//
// The controls are virtual so that they can be called on a Simulator that
// lives in another library, with its own copy of this code.
class CUCACHE_API Simulator : public Driver {
 public:
  // What is counted, hooked and made to fail: each is the method of that name.
  enum class Call {
    kDeviceCount,
    kCurrentDevice,
    kSetDevice,
    kGetDeviceInfo,
    kMemoryInfo,
    kSynchronizeDevice,
    kResetDevice,
    kEnablePeerAccess,
    // From here to kUnmap, the calls that move memory: see DriverCalls.
    kAllocate,
    kAllocatePitch,
    kRelease,
    kReserveAddresses,
    kFreeAddresses,
    kCreatePhysical,
    kReleasePhysical,
    kMap,
    kGrantAccess,
    kUnmap,
    kMappingGranularity,
    kCopy,  // And Copy2D.
    kFill,
    kLaunch,
    kCreateStream,
    kDestroyStream,
    kStreamId,
    kStreamDevice,
    kQueryCapture,
    kQueryStream,
    kSynchronizeStream,
    kCreateEvent,
    kDestroyEvent,
    kRecordEvent,
    kQueryEvent,
    kSynchronizeEvent,
    kWaitEvent,
    kBeginCapture,
    kEndCapture,
    kLaunchGraph,
    kAttachToCapture,
    kOther,  // Bookkeeping, such as cudaGetLastError. It never fails.
  };

  enum class CaptureMode { kGlobal, kThreadLocal, kRelaxed };
  using GraphHandle = std::uint64_t;

  // Bytes that a kernel or the host touches.
  struct Use {
    const void* pointer = nullptr;
    std::size_t bytes = 0;
    bool write = false;
  };
  static Use Reads(const void* pointer, std::size_t bytes) {
    return {pointer, bytes, false};
  }
  static Use Writes(const void* pointer, std::size_t bytes) {
    return {pointer, bytes, true};
  }

  // Something that would corrupt data or crash on a GPU.
  struct Violation {
    enum class Kind {
      kRace,             // Unordered uses of the same memory, one a write.
      kUseAfterRelease,  // Also memory released or unmapped while in use.
      kOutOfBounds,      // A use that runs past the end of its allocation.
      kNoAccess,         // Memory that this device, or the host, cannot reach.
      kDeadHandle,       // A stream or event that does not exist.
      kBadRelease,       // Not the start of a live allocation of that kind.
    };
    Kind kind;
    std::string message;
  };

  // Throws InvalidArgument for a number of devices out of range.
  explicit Simulator(const SimulatorOptions& options = {});
  ~Simulator() override;

  // What a program does with CUDA besides allocating. As in Driver, `device`
  // is the stream's and a null stream is the legacy one.

  // Queues a kernel. `body` runs when the kernel does, under the simulator's
  // lock, so it must not call the simulator. A use of memory that the device
  // cannot reach is a violation, and gives kIllegalAddress.
  virtual Status Launch(int device, StreamHandle stream, std::vector<Use> uses,
                        std::function<void()> body = nullptr);
  // Declares that the host touches these bytes now.
  virtual void HostAccess(Use use);
  virtual Status CreateBlockingStream(int device, StreamHandle* stream);
  virtual Status QueryStream(int device, StreamHandle stream);
  virtual Status BeginCapture(int device, StreamHandle stream,
                              CaptureMode mode = CaptureMode::kGlobal);
  virtual Status EndCapture(int device, StreamHandle stream,
                            GraphHandle* graph);
  virtual Status LaunchGraph(int device, StreamHandle stream,
                             GraphHandle graph);
  virtual Status DestroyGraph(GraphHandle graph);
  // Lets kernels on `device` reach what Allocate gives on `peer`.
  virtual Status EnablePeerAccess(int device, int peer);
  virtual Status ResetDevice(int device);

  // Controls. None of them counts as a call.

  virtual const SimulatorOptions& options() const;
  // Lets all queued work run, as the passing of time would.
  virtual void FinishWork();
  virtual std::size_t UnfinishedWork() const;
  // Sets how much of `device` other processes hold.
  virtual void SetExternalUse(int device, std::size_t bytes);
  // Gives the calling thread a context that is not a primary one, or takes it.
  virtual void SetForeignContext(bool foreign);

  // The first thousand.
  virtual std::vector<Violation> Violations() const;
  virtual void ClearViolations();
  // One line for each; empty if there are none.
  std::string DescribeViolations() const {
    std::string text;
    for (const Violation& found : Violations()) text += found.message + "\n";
    return text;
  }

  virtual std::uint64_t Calls(Call call) const;
  virtual std::uint64_t TotalCalls() const;
  // The calls that take memory from the driver or give it back.
  virtual std::uint64_t DriverCalls() const;
  // Each allocation counts as its DriverFootprint.
  virtual std::size_t HeldBytes(int device = 0,
                                MemoryKind kind = MemoryKind::kDevice) const;
  virtual std::size_t PeakHeldBytes(
      int device = 0, MemoryKind kind = MemoryKind::kDevice) const;
  // The modelled time of all calls so far, and their stalls. A call that fails
  // to move memory costs nothing.
  virtual CallCosts Costs() const;
  // Zeroes the call counts and costs, and lowers each peak to what is held now.
  virtual void ResetCounts();
  // Allocations, address reservations and physical handles together.
  virtual std::size_t LiveAllocations() const;
  virtual std::size_t LiveStreams() const;  // Without the default streams.
  virtual std::size_t LiveEvents() const;

  // Fails the `nth` call from now (1 is the next), of any kind but kOther. A
  // call that is made to fail has no effect.
  virtual void FailNthCall(std::uint64_t nth, Status status);
  // Fails `times` calls of one kind, beginning with the `nth` from now.
  virtual void FailCall(Call call, Status status, std::uint64_t nth = 1,
                        std::uint64_t times = 1);
  // Fails every call that needs a context, as a kernel's fault does.
  virtual void SetStickyError(Status status);
  // Cancels all three.
  virtual void ClearFailures();
  virtual std::uint64_t InjectedFailures() const;
  // Runs `hook` before every call, in the caller's thread and with no lock
  // held: it may block, and may call the simulator. Null removes it.
  virtual void SetHook(std::function<void(Call)> hook);

  // Driver.
  Backend backend() const override;
  std::string Describe(Status status) const override;
  Status DeviceCount(int* count) override;
  Status CurrentDevice(int* device) override;
  Status SetDevice(int device) override;
  Status GetDeviceInfo(int device, DeviceInfo* info) override;
  Status MemoryInfo(int device, std::size_t* free_bytes,
                    std::size_t* total_bytes) override;
  bool HasContext(int device) override;
  Status CheckContext() override;
  Status SynchronizeDevice(int device) override;
  std::uint64_t ContextId(int device) override;
  bool PeerReaches(int device, const void* pointer, int peer) override;
  Status Allocate(int device, MemoryKind kind, std::size_t bytes,
                  void** pointer) override;
  Status AllocatePitch(int device, std::size_t row_bytes, std::size_t rows,
                       void** pointer, std::size_t* pitch) override;
  Status Release(int device, MemoryKind kind, void* pointer) override;
  Status Copy(int device, void* to, const void* from, std::size_t bytes,
              StreamHandle stream) override;
  Status Copy2D(int device, void* to, std::size_t to_pitch, const void* from,
                std::size_t from_pitch, std::size_t row_bytes, std::size_t rows,
                StreamHandle stream) override;
  Status CopyPeer(int device, void* to, int to_device, const void* from,
                  int from_device, std::size_t bytes,
                  StreamHandle stream) override;
  Status Fill(int device, void* to, unsigned char value, std::size_t bytes,
              StreamHandle stream) override;
  Status CreateStream(int device, StreamHandle* stream) override;
  Status DestroyStream(int device, StreamHandle stream) override;
  Status StreamId(StreamHandle stream, std::uint64_t* id) override;
  Status StreamDevice(StreamHandle stream, int* device) override;
  Status QueryCapture(int device, StreamHandle stream,
                      CaptureInfo* info) override;
  Status SynchronizeStream(int device, StreamHandle stream) override;
  Status AttachToCapture(int device, StreamHandle stream,
                         std::shared_ptr<void> token) override;
  Status RefuseInOwnCapture(int device) override;
  Status CreateEvent(int device, EventHandle* event) override;
  Status DestroyEvent(int device, EventHandle event) override;
  Status RecordEvent(int device, EventHandle event,
                     StreamHandle stream) override;
  Status QueryEvent(int device, EventHandle event) override;
  Status SynchronizeEvent(int device, EventHandle event) override;
  Status WaitEvent(int device, StreamHandle stream, EventHandle event) override;
  Status MappingGranularity(int device, std::size_t* bytes) override;
  Status ReserveAddresses(int device, std::size_t bytes,
                          void** address) override;
  Status FreeAddresses(int device, void* address, std::size_t bytes) override;
  Status CreatePhysical(int device, std::size_t bytes,
                        PhysicalHandle* handle) override;
  Status ReleasePhysical(int device, PhysicalHandle handle) override;
  Status Map(int device, void* address, std::size_t bytes,
             PhysicalHandle handle) override;
  Status GrantAccess(int device, void* address, std::size_t bytes) override;
  Status Unmap(int device, void* address, std::size_t bytes) override;

 protected:
  detail::sim::Machine& machine() const { return *machine_; }

 private:
  std::unique_ptr<detail::sim::Machine> machine_;
};

}  // namespace cucache
