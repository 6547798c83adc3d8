// PyTorch's CUDA allocator interface, served by cucache's process-wide
// allocator. It is compiled on the user's machine, against their PyTorch.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "captures.h"
#include "held_segments.h"
#include "history.h"
#include "memory_fraction.h"
#include "private_pools.h"
#include "streams.h"
#include "tensor_accounts.h"

#define CUCACHE_TORCH_SINCE(minor) \
  (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace cucache::pytorch {

namespace api = c10::cuda::CUDACachingAllocator;

// There is one, and it is never destroyed: tensors are freed at exit.
class Allocator final : public CUDAAllocator {
 public:
  // Takes the place of PyTorch's allocator, which must hold no memory. A
  // second call says that cucache's options have changed.
  static void Install();

  // Allocating and freeing: allocator.cc.
  c10::DataPtr allocate(size_t bytes) override;
  void* raw_alloc(size_t bytes) override;
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override;
  void raw_delete(void* pointer) override;
  c10::DeleterFnPtr raw_deleter() const override { return Delete; }
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data,
                    c10::cuda::CUDAStream stream) override;
  void emptyCache(MempoolId_t) override;
  void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override;

  // Blocks at their old addresses: checkpoints.cc.
  std::shared_ptr<api::AllocatorState> getCheckpointState(
      DeviceIndex device, MempoolId_t id) override;
  api::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<api::AllocatorState> state) override;
  bool checkPoolLiveAllocations(
      DeviceIndex device, MempoolId_t id,
      const std::unordered_set<void*>& expected) override;

  // Other processes: sharing.cc.
  void* getBaseAllocation(void* pointer, size_t* bytes) override;
  api::ShareableHandle shareIpcHandle(void* pointer) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

  // Devices: devices.cc.
  void init(int devices) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void cacheInfo(DeviceIndex device, size_t* largest_block) override;
  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override;
  cudaError_t memcpyAsync(void* to, int to_device, const void* from,
                          int from_device, size_t bytes, cudaStream_t stream,
                          bool peer_access) override;
  void copy_data(void* to, const void* from, size_t bytes) const override;

  std::string name() override { return "cucache"; }
  bool initialized() override { return devices_ > 0; }
  // While caching is off, PyTorch's own allocator calls CUDA for each tensor.
  void enable(bool value) override {
    replaced_.enable(value);
    caching_ = value;
  }
  bool isEnabled() const override { return caching_; }
  std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(
      DeviceIndex) override {
    return {};
  }

  // Statistics.
  DeviceStats getDeviceStats(DeviceIndex device) override {
    return accounts_.Stats(Checked(device));
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    accounts_.ResetTotals(Checked(device));
  }
  void resetPeakStats(DeviceIndex device) override {
    accounts_.ResetPeaks(Checked(device));
  }

  // Graphs and private pools.
  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           PrivatePools::Filter filter) override {
    // A stream is best met before it begins to capture.
    streams_.Find(c10::cuda::getCurrentCUDAStream(device));
    pools_.OpenRoute(device, id, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    pools_.CloseRoute(device, id);
  }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    pools_.Retain(device, id, std::move(source));
  }
  void releasePool(DeviceIndex device, MempoolId_t id) override {
    pools_.Release(device, id);
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    return pools_.Users(device, id);
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends) override {
    pools_.SetFlag(device, id, &PrivatePool::lends, lends);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t id) override {
    pools_.SetFlag(device, id, &PrivatePool::no_split, true);
  }

  // Snapshots and their history.
  SnapshotInfo snapshot(MempoolId_t only, bool with_history) override;
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    history_.Attach(std::move(tracker));
  }
  bool isHistoryEnabled() override { return history_.enabled(); }
  void recordHistory(bool enabled, CreateContextFn gather, size_t max_entries,
                     RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    history_.Configure(enabled, gather, max_entries, when, clear, skipped);
  }
  void recordAnnotation(
      const std::vector<std::pair<std::string, std::string>>& notes) override {
    if (history_.enabled()) history_.Annotate(CurrentDevice(), notes);
  }
  void pushCompileContext(std::string& name) override {
    MemoryHistory::ThreadLabels().compiling.push_back(name);
  }
  void popCompileContext() override {
    auto& names = MemoryHistory::ThreadLabels().compiling;
    if (!names.empty()) names.pop_back();
  }
  void setUserMetadata(const std::string& text) override {
    MemoryHistory::ThreadLabels().user = text;
  }
  std::string getUserMetadata() override {
    return MemoryHistory::ThreadLabels().user;
  }

#if CUCACHE_TORCH_SINCE(12)
  Stack getContextForPointer(const void* pointer) override {
    return accounts_.Find(pointer).value_or(TensorBlock()).stack;
  }
  // No request is refused without being tried, so it would never be called.
  void attachOomRejectionObserver(api::OomRejectionObserver) override {}
#endif
#if CUCACHE_TORCH_SINCE(13)
  void markCaptureBegin(DeviceIndex device) override {
    captures_.Begin(device);
  }
  void markCaptureEnd(DeviceIndex) override {
    captures_.End();
    pools_.Collect();
  }
  c10::DataPtr allocateWithAddress(size_t bytes, void* address) override;
#endif
#if CUCACHE_TORCH_SINCE(14)
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void* pointer, const std::string& note) override;
#endif
#if CUCACHE_TORCH_SINCE(16)
  bool isCaptureContext(DeviceIndex device) override {
    return captures_.any() && CUDAAllocator::isCaptureContext(device);
  }
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(
      const void* pointer) const override;
  // restoreExpandableSegment is left to refuse. Only a private call, made with
  // a snapshot of PyTorch's own expandable segments, reaches it.
#endif

 private:
  explicit Allocator(CUDAAllocator& replaced);

  static void Delete(void* pointer);
  static c10::DataPtr Own(void* pointer, DeviceIndex device) {
    return {pointer, pointer, Delete, c10::Device(c10::kCUDA, device)};
  }

  DeviceIndex CurrentDevice() const {
    return devices_ == 1 ? DeviceIndex{0} : c10::cuda::current_device();
  }
  KnownStream& CurrentStream() {
    return streams_.Find(c10::cuda::getCurrentCUDAStream(CurrentDevice()));
  }
  void ReadSettings();
  DeviceIndex Checked(DeviceIndex device) const;
  void* Allocate(size_t bytes, KnownStream& stream);
  TensorBlock Describe(size_t bytes, KnownStream& stream);
  void* TakeShared(TensorBlock& block);
  void* TakePrivate(PrivatePool& pool, TensorBlock& block);
  [[noreturn]] void ThrowOutOfMemory(const TensorBlock& block,
                                     const std::string& cause);
  void Admit(void* pointer, TensorBlock block);
  void Announce(void* pointer, const TensorBlock& block, bool freed);
  bool GiveBackUnused();

  CUDAAllocator& replaced_;
  std::atomic<int> devices_ = 0;
  std::atomic<bool> caching_ = true;
  Captures captures_;
  KnownStreams streams_{captures_};
  TensorAccounts accounts_;
  MemoryHistory history_;
  HeldSegments segments_{accounts_, history_};
  MemoryFraction fraction_;
  PrivatePools pools_{captures_, segments_, fraction_};

  std::mutex observers_mutex_;
  std::vector<api::OutOfMemoryObserver> observers_;
};

}  // namespace cucache::pytorch
