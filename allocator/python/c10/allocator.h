// PyTorch's CUDA allocator interface, served by cucache's process-wide
// allocator. It is compiled on the user's machine, against their PyTorch.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "captures.h"
#include "history.h"
#include "ledger.h"
#include "private_pools.h"
#include "streams.h"

namespace cucache::pytorch {

namespace api = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;

// There is one, and it is never destroyed: tensors are freed at exit.
class Allocator final : public CUDAAllocator {
 public:
  // Takes the place of PyTorch's allocator, which must hold no memory.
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
  std::shared_ptr<api::AllocatorState> getCheckpointState(
      DeviceIndex device, MempoolId_t id) override;
  api::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<api::AllocatorState> state) override;
  bool checkPoolLiveAllocations(
      DeviceIndex device, MempoolId_t id,
      const std::unordered_set<void*>& expected) override;

  // Devices, and what is not served: devices.cc.
  void init(int devices) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void cacheInfo(DeviceIndex device, size_t* largest_block) override;
  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override;
  cudaError_t memcpyAsync(void* to, int to_device, const void* from,
                          int from_device, size_t bytes, cudaStream_t stream,
                          bool peer_access) override;
  void copy_data(void* to, const void* from, size_t bytes) const override;
  void enable(bool value) override;
  void* getBaseAllocation(void*, size_t*) override;
  api::ShareableHandle shareIpcHandle(void*) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;
  void attachAllocatorTraceTracker(api::AllocatorTraceTracker) override;

  std::string name() override { return "cucache"; }
  bool initialized() override { return devices_ > 0; }
  bool isEnabled() const override { return true; }
  std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(
      DeviceIndex) override {
    return {};
  }

  // Statistics.
  DeviceStats getDeviceStats(DeviceIndex device) override {
    return ledger_.Stats(Checked(device));
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    ledger_.ResetTotals(Checked(device));
  }
  void resetPeakStats(DeviceIndex device) override {
    ledger_.ResetPeaks(Checked(device));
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
    History::ThreadLabels().compiling.push_back(name);
  }
  void popCompileContext() override {
    auto& names = History::ThreadLabels().compiling;
    if (!names.empty()) names.pop_back();
  }
  void setUserMetadata(const std::string& text) override {
    History::ThreadLabels().user = text;
  }
  std::string getUserMetadata() override {
    return History::ThreadLabels().user;
  }

  // PyTorch has added or changed these since 2.11, so they are not marked as
  // overrides.
  void markCaptureBegin(DeviceIndex) { captures_.Begin(); }
  void markCaptureEnd(DeviceIndex) {
    captures_.End();
    pools_.Collect();
  }
  bool isCaptureContext(DeviceIndex device);
  bool supportsUserMetadata() { return true; }
  History::Context getContextForPointer(void* pointer) {
    return ledger_.TryFind(pointer).value_or(Block()).context;
  }
  History::Context getContextForPointer(const void* pointer) {
    return getContextForPointer(const_cast<void*>(pointer));
  }
  // No request is refused without being tried, so it would never be called.
  void attachOomRejectionObserver(api::OutOfMemoryObserver) {}

 private:
  explicit Allocator(CUDAAllocator& replaced);

  static void Delete(void* pointer);

  DeviceIndex CurrentDevice() const {
    return devices_ == 1 ? DeviceIndex{0} : c10::cuda::current_device();
  }
  DeviceIndex Checked(DeviceIndex device) const;
  void* Allocate(size_t bytes, KnownStream& stream);
  void* Take(Block& block);
  [[noreturn]] void ThrowOutOfMemory(const Block& block, const char* cause);
  void Admit(void* pointer, Block block);
  void Announce(void* pointer, const Block& block, bool freed);
  bool GiveBackUnused();
  Ledger::Blocks BlocksOf(const PrivatePool& pool) const;

  CUDAAllocator& replaced_;
  std::atomic<int> devices_ = 0;
  Captures captures_;
  Streams streams_{captures_};
  Ledger ledger_;
  PrivatePools pools_{captures_, ledger_};
  History history_;

  std::mutex mutex_;  // Guards the two below.
  std::vector<api::OutOfMemoryObserver> observers_;
  std::array<std::optional<double>, C10_COMPILE_TIME_MAX_GPUS> fractions_;
};

}  // namespace cucache::pytorch
