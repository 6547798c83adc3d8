#include <cublas_v2.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/stay_loaded.h"
#include "compute/blas.h"
#include "cucache/retry.h"

namespace cucache::detail {
namespace {

void Check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = std::string("cuBLAS cannot ") + action + ": " +
                              cublasGetStatusString(status);
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DriverError(Status::kUnknown, message);
}

[[gnu::constructor]] void KeepHandlesLoaded() { StayLoaded(KeepHandlesLoaded); }

// A handle for each thread and device. A thread that ends leaves its handles to
// the next: destroying one waits for the device, and is unsafe during exit.
class Handles {
 public:
  struct Entry {
    int device;
    std::uint64_t context;  // After a reset it is stale, and is left alone.
    std::thread::id owner;
    cublasHandle_t handle;
    std::size_t workspace_bytes;  // What NVIDIA advises for the device.
  };

  static Handles& Instance() {
    static auto* const handles = [] {
      static auto* const made = new Handles;
      // A child made by fork can use none of them, and may find the lock held.
      pthread_atfork(nullptr, nullptr, [] { new (made) Handles; });
      return made;
    }();
    return *handles;
  }

  // `device` is current.
  Entry Get(CuMemoryAllocator& allocator, int device) {
    const std::thread::id self = std::this_thread::get_id();
    Driver& driver = *allocator.driver();
    const std::uint64_t context = driver.ContextId(device);
    if (Entry entry; Claim(device, context, self, &entry)) return entry;

    thread_local const Farewell farewell;
    if (Entry entry; Claim(device, context, {}, &entry)) return entry;
    DeviceInfo info;
    driver.Check(driver.GetDeviceInfo(device, &info), "describe a device");
    Entry entry{device, context, self, nullptr,
                std::size_t{info.compute_major >= 9 ? 32U : 4U} << 20};
    // Short of memory, cuBLAS may report either of these.
    Check(RetryAfterTrim(
              allocator,
              {CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_INITIALIZED},
              [&] { return cublasCreate(&entry.handle); }),
          "create a handle");
    const std::lock_guard lock(mutex_);
    try {
      return entries_.emplace_back(entry);
    } catch (const std::bad_alloc&) {
      cublasDestroy(entry.handle);
      throw;
    }
  }

  void DestroyAll() {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) {
      Driver& driver = *GetDriver(Backend::kCuda);
      if (entry.context != driver.ContextId(entry.device)) return false;
      const CurrentDevice current(driver, entry.device);
      cublasDestroy(entry.handle);
      return true;
    });
  }

 private:
  struct Farewell {
    ~Farewell() {
      const std::lock_guard lock(Instance().mutex_);
      for (Entry& entry : Instance().entries_) {
        if (entry.owner == std::this_thread::get_id()) entry.owner = {};
      }
    }
  };

  // Takes `owner`'s handle, if it has one, for this thread.
  bool Claim(int device, std::uint64_t context, std::thread::id owner,
             Entry* found) {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.device != device || entry.context != context ||
          entry.owner != owner)
        continue;
      entry.owner = std::this_thread::get_id();
      *found = entry;
      return true;
    }
    return false;
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

cublasOperation_t CublasOp(bool trans) {
  return trans ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <class Real>
cublasStatus_t Call(cublasHandle_t handle, const Gemm<Real>& g) {
  return ForType<Real>(cublasSgemm, cublasDgemm)(
      handle, CublasOp(g.trans_a), CublasOp(g.trans_b), g.m, g.n, g.k, &g.alpha,
      g.a, g.lda, g.b, g.ldb, &g.beta, g.c, g.ldc);
}

template <class Real>
cublasStatus_t Call(cublasHandle_t handle, const Gemv<Real>& g) {
  return ForType<Real>(cublasSgemv, cublasDgemv)(handle, CublasOp(g.trans), g.m,
                                                 g.n, &g.alpha, g.a, g.lda, g.x,
                                                 1, &g.beta, g.y, 1);
}

template <class Real>
cublasStatus_t Call(cublasHandle_t handle, const Ger<Real>& g) {
  return ForType<Real>(cublasSger, cublasDger)(handle, g.m, g.n, &g.alpha, g.x,
                                               1, g.y, 1, g.a, g.lda);
}

}  // namespace

void CallCublas(Operation& op, const BlasCall& call) {
  const auto entry = [&op] {
    const CurrentDevice current(op.driver(), op.device());
    return Handles::Instance().Get(op.allocator(), op.device());
  }();

  // The workspace is borrowed for the call, on the call's stream. That costs a
  // cache hit, gives each stream its own, and keeps no block alive to outlast
  // its stream or its allocator.
  std::size_t bytes = entry.workspace_bytes;
  if (const std::size_t limit = op.allocator().options().limit; limit != 0) {
    bytes = std::min(bytes, limit / 8);
  }
  char* const workspace = op.Scratch<char>(1, static_cast<Index>(bytes)).data;

  const CurrentDevice current(op.driver(), op.device());
  // In this order, because setting the stream forgets the workspace.
  Check(cublasSetStream(entry.handle, op.stream()), "set a stream");
  Check(cublasSetWorkspace(entry.handle, workspace, bytes), "set a workspace");
  Check(std::visit([&](const auto& g) { return Call(entry.handle, g); }, call),
        "compute a product");
}

void DestroyCublasHandles() { Handles::Instance().DestroyAll(); }

}  // namespace cucache::detail
