// An allocator's life, and the calls that change what it holds.
#include "cucache/allocator.h"

#include "api/state.h"

namespace cucache {
namespace {

using detail::Pool;

// For an allocator that is not the process's.
CuAllocatorOptions OwnOptionsFromEnvironment() {
  CuAllocatorOptions options = CuAllocatorOptions::FromEnvironment();
  options.report.clear();
  options.trace.clear();
  return options;
}

}  // namespace

CuMemoryAllocator::CuMemoryAllocator()
    : CuMemoryAllocator(OwnOptionsFromEnvironment()) {}

CuMemoryAllocator::CuMemoryAllocator(const CuAllocatorOptions& options)
    : state_(detail::MakeState(options)) {}

CuMemoryAllocator::~CuMemoryAllocator() {
  state_->Shutdown();
  Retire(std::move(state_));
}

void CuMemoryAllocator::SetOptions(const CuAllocatorOptions& options) {
  state_->CheckNotForked();
  state_->CatchUp();
  bool used = state_->scopes.any();
  for (const CuAllocatorStats& pool : GetAllStats()) {
    used |= pool.live_blocks > 0 || pool.graph_bytes > 0;
  }
  if (used) {
    throw InvalidArgument(
        "cannot change the allocator's options while it has live blocks, a "
        "graph's memory or a GraphScope; set them before the first allocation");
  }
  auto next = detail::MakeState(detail::OptionsFor(*this, options));
  next->pressure.swap(state_->pressure);
  next->pools.segment_log = state_->pools.segment_log;
  next->observers.Inherit(state_->observers);
  state_.swap(next);
  Retire(std::move(next));
}

std::size_t CuMemoryAllocator::Trim(std::size_t floor) {
  std::size_t bytes = 0;
  if (state_->forked) return bytes;
  state_->CatchUp();
  state_->observers.Note({"trim", 0, floor});
  state_->pools.ForEach([&](Pool& pool) {
    state_->AwaitGraphs(pool);
    bytes += pool.Trim(floor);
  });
  return bytes;
}

void CuMemoryAllocator::SetLimit(std::size_t bytes, int device) {
  state_->CheckNotForked();
  state_->CatchUp();
  device = state_->devices.Choose(device);
  state_->pools.Of(device, MemoryKind::kDevice).SetLimit(bytes);
  state_->observers.Note({"limit", 0, bytes}, device);
}

void CuMemoryAllocator::ResetPeakStats(int device) {
  if (state_->forked || !state_->devices.started()) return;
  device = state_->devices.Choose(device);
  state_->pools.ForEach([&](Pool& pool) {
    if (pool.device() != device) return;
    pool.heap().With([](auto& held) { held.inventory.ResetPeakStats(); });
  });
}

void CuMemoryAllocator::ForgetStream(StreamHandle stream) {
  state_->ForgetStream(stream);
}

bool CuMemoryAllocator::ObserveDeviceWait(const std::function<bool()>& wait) {
  int device = 0;
  if (state_->forked || !state_->pools.Find([](Pool&) { return true; }) ||
      (state_->devices.count() > 1 &&
       driver()->CurrentDevice(&device) != Status::kSuccess)) {
    return wait();
  }
  if (!state_->devices.Timelines(device).whole->WaitWith(wait)) return false;
  state_->observers.Note({"wait"}, device);
  state_->pools.ForEach([](Pool& pool) { pool.AfterDeviceWait(); });
  return true;
}

void CuMemoryAllocator::BeforeDeviceReset(int device) {
  state_->BeforeDeviceReset(device);
}

std::uint64_t CuMemoryAllocator::AddPressureCallback(PressureCallback callback,
                                                     PressureStage stage) {
  state_->CheckNotForked();
  return state_->pressure->Add(std::move(callback), stage);
}

void WatchSegments(CuMemoryAllocator& allocator, SegmentWatcher watcher) {
  if (!watcher) throw InvalidArgument("the segment watcher is empty");
  detail::AllocatorState& state = detail::AllocatorState::Of(allocator);
  state.CheckNotForked();
  state.pools.segment_log->Watch(std::move(watcher));
}

void CuMemoryAllocator::RemovePressureCallback(std::uint64_t id) {
  // A forked child calls none, and would wait for threads that it lacks.
  if (!state_->forked) state_->pressure->Remove(id);
}

}  // namespace cucache
