// One call of the public interface: where it runs, and in what order.
#pragma once

#include <cstddef>
#include <vector>

#include "compute/view.h"
#include "cucache/driver.h"
#include "kernels/launch.h"

namespace cucache::detail {

// Makes a device current for its lifetime, as launches and cuBLAS require.
class CurrentDevice {
 public:
  CurrentDevice(Driver& driver, int device);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  Driver& driver_;
  int previous_ = -1;  // -1 if nothing was changed.
};

// On a GPU all its work is queued on one stream, `home`'s. On the host it is
// done at once, after whatever the simulated device still has queued.
class Operation {
 public:
  // `name` is for messages.
  Operation(const char* name, const Placement& home);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  // Puts this operation into the order of an operand's stream: after the work
  // queued there so far, and before all that follows, such as an overwrite or
  // the reuse of the operand's block.
  void Use(const Placement& operand);
  template <class T>
  void Use(const View<T>& operand) {
    if (!operand.empty()) Use(operand.placement);
  }

  // Contiguous memory that lasts as long as the operation.
  template <class T>
  View<T> Scratch(Index rows, Index cols) {
    return {home_, static_cast<T*>(ScratchBytes(sizeof(T) * rows * cols)), rows,
            cols, cols};
  }

  template <class Kernel>
  void Run(const Kernel& kernel) {
    if (on_host_) return kernel.RunOnHost();
#if CUCACHE_HAVE_CUDA
    const CurrentDevice current(driver_, device_);
    CheckLaunch(Launch(kernel, stream_));
#else
    throw Error("this build of cucache-matrix has no GPU kernels");
#endif
  }

  void Wait() const;

  const char* name() const { return name_; }
  bool on_host() const { return on_host_; }
  CuMemoryAllocator& allocator() const { return allocator_; }
  Driver& driver() const { return driver_; }
  int device() const { return device_; }
  StreamHandle stream() const { return stream_; }

 private:
  void CheckLaunch(Status status) const;
  void* ScratchBytes(std::size_t bytes);

  const char* const name_;
  const Placement home_;
  CuMemoryAllocator& allocator_;
  Driver& driver_;
  const int device_;
  StreamHandle const stream_;  // NOLINT(misc-misplaced-const)
  const bool on_host_;

  std::vector<StreamHandle> others_;  // Operands' streams, other than stream_.
  EventHandle event_ = nullptr;       // Made for the first of them.
  std::vector<void*> scratch_;
};

}  // namespace cucache::detail
