#include "order/timeline.h"

#include <algorithm>
#include <utility>

#include "base/retry.h"
#include "order/capture_gate.h"
#include "order/registry.h"

namespace cucache::detail {
namespace {

Status SynchronizeOutsideCaptures(Driver& driver, int device) {
  const CaptureGate::Pass pass(device);
  if (!pass) return Status::kCaptureUnsupported;
  const Status status = CheckDeviceNotCapturing(driver, device);
  return status == Status::kSuccess ? driver.SynchronizeDevice(device) : status;
}

}  // namespace

bool AllFinished(const Prerequisites& prerequisites) {
  return std::all_of(prerequisites.begin(), prerequisites.end(),
                     [](const Prerequisite& work) { return work.finished(); });
}

void Depend(Prerequisites* prerequisites, Timeline& timeline,
            std::uint64_t stamp) {
  for (Prerequisite& work : *prerequisites) {
    if (work.timeline.get() == &timeline) {
      work.stamp = std::max(work.stamp, stamp);
      return;
    }
  }
  prerequisites->push_back({timeline.shared_from_this(), stamp});
}

Status CheckDeviceNotCapturing(Driver& driver, int device) {
  for (const auto& timeline : Registry::RecentStreamsOn(driver, device)) {
    if (timeline == nullptr) continue;
    CaptureInfo capture;
    const Status status = timeline->QueryCapture(&capture);
    if (status != Status::kSuccess) return status;
    if (capture.capturing) return Status::kCaptureUnsupported;
  }
  return CheckNotCapturing(driver, device, LegacyStream());
}

Timeline::Timeline(std::shared_ptr<Driver> driver, int device, Role role,
                   StreamHandle stream)
    : driver_(std::move(driver)),
      device_(device),
      key_(NewKey(role)),
      now_(role == Role::kRaw ? 0 : 1),
      stream_(role == Role::kDefaults ? LegacyStream() : stream) {
  // So that no event is lost later for want of host memory.
  marks_.reserve(kMaxMarks);
  spare_events_.reserve(kMaxMarks);
}

std::shared_ptr<Timeline> Timeline::MakeWhole(std::shared_ptr<Driver> driver,
                                              int device, int device_count) {
  auto timeline = Make(std::move(driver), device, Role::kDevice);
  timeline->device_count_ = device_count;
  return timeline;
}

std::shared_ptr<Timeline> Timeline::Make(std::shared_ptr<Driver> driver,
                                         int device, Role role,
                                         StreamHandle stream) {
  std::shared_ptr<Timeline> timeline(
      new Timeline(std::move(driver), device, role, stream));
  Registry::Add(*timeline);
  if (role == Role::kStream) {
    timeline->context_ = timeline->driver_->ContextId(device);
    Registry::NoteUse(*timeline);
  }
  return timeline;
}

Timeline::~Timeline() {
  DestroyEvents();
  Registry::Remove(*this);
}

bool Timeline::WasReset() const {
  return context_ != 0 && context_ != driver_->ContextId(device_);
}

void Timeline::DestroyEvents() {
  for (const Mark& mark : marks_) spare_events_.push_back(mark.event);
  if (!spare_events_.empty() && !WasReset()) {
    for (EventHandle event : spare_events_) {
      TryTwice([&] { return driver_->DestroyEvent(device_, event); });
    }
  }
  marks_.clear();
  spare_events_.clear();
  context_ = 0;
}

std::uint64_t Timeline::LockAndAdvance() {
  const std::lock_guard lock(mutex_);
  return Advance();
}

std::uint64_t Timeline::Advance() {
  unmarked_ = false;
  return role() == Role::kRaw || closed() ? now() : now_++;
}

void Timeline::Finish(std::uint64_t stamp) {
  std::uint64_t done = done_.load();
  while (done < stamp && !done_.compare_exchange_weak(done, stamp)) {
  }
}

Status Timeline::Record(StreamHandle stream, std::uint64_t stamp) {
  if (marks_.size() == kMaxMarks) {
    const Status status =
        driver_->RecordEvent(device_, marks_.back().event, stream);
    if (status == Status::kSuccess) marked_ = marks_.back().stamp = stamp;
    return status;
  }
  if (spare_events_.empty()) {
    EventHandle event = nullptr;
    const Status status = driver_->CreateEvent(device_, &event);
    if (status != Status::kSuccess) return status;
    spare_events_.push_back(event);
    if (context_ == 0) context_ = driver_->ContextId(device_);
  }
  const Status status =
      driver_->RecordEvent(device_, spare_events_.back(), stream);
  if (status != Status::kSuccess) return status;
  marks_.push_back({spare_events_.back(), stamp});
  spare_events_.pop_back();
  marked_ = stamp;
  return status;
}

Status Timeline::RecordLate() {
  if (stream_ == nullptr) return Status::kNotSupported;
  const CaptureGate::Pass pass(device_);
  wanted_ = !pass;
  return pass ? RecordOwnStream() : Status::kCaptureUnsupported;
}

Status Timeline::RecordOwnStream() {
  const Status status = CheckNotCapturing(*driver_, device_, stream_);
  // The stamp advances first: whoever read the old one had queued its work.
  return status == Status::kSuccess ? Record(stream_, Advance()) : status;
}

void Timeline::MarkIfWanted() {
  if (!wanted_.load()) return;
  const std::lock_guard lock(mutex_);
  if (stream_ != nullptr) wanted_ = RecordOwnStream() != Status::kSuccess;
}

Status Timeline::Cover(std::uint64_t stamp, Mark* mark) {
  if (marks_.empty() || marks_.back().stamp < stamp) {
    const Status status = RecordLate();
    if (status != Status::kSuccess) return status;
  }
  *mark = *std::find_if(marks_.begin(), marks_.end(),
                        [&](const Mark& m) { return m.stamp >= stamp; });
  return Status::kSuccess;
}

void Timeline::Query() {
  while (!marks_.empty()) {
    const Mark oldest = marks_.front();
    if (!Finished(oldest.stamp) &&
        driver_->QueryEvent(device_, oldest.event) != Status::kSuccess) {
      return;
    }
    Finish(oldest.stamp);
    spare_events_.push_back(oldest.event);
    marks_.erase(marks_.begin());
  }
}

void Timeline::MarkRaw(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  unmarked_ = false;
  Record(stream, ++now_);
}

void Timeline::OpenStamp() {
  const std::lock_guard lock(mutex_);
  ++now_;
  unmarked_ = true;
}

Status Timeline::MarkLate(std::uint64_t stamp) {
  const std::lock_guard lock(mutex_);
  Mark mark{};
  return Finished(stamp) ? Status::kSuccess : Cover(stamp, &mark);
}

Status Timeline::QueryCapture(CaptureInfo* capture, StreamHandle* stream) {
  const std::lock_guard lock(mutex_);
  if (stream != nullptr) *stream = stream_;
  *capture = {};
  return stream_ == nullptr || WasReset()
             ? Status::kSuccess
             : driver_->QueryCapture(device_, stream_, capture);
}

void Timeline::Poll(bool mark) {
  const std::lock_guard lock(mutex_);
  Query();
  if (mark && marks_.empty() && RecordLate() == Status::kSuccess) Query();
}

Status Timeline::Fence(std::uint64_t* stamp, int device, StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  if (Finished(*stamp)) return Status::kSuccess;
  Mark mark{};
  Status status = Cover(*stamp, &mark);
  if (status != Status::kSuccess) return status;
  if (stream == LegacyStream()) {
    const CaptureGate::Pass pass(device);
    status = pass ? CheckNotCapturing(*driver_, device, stream)
                  : Status::kCaptureUnsupported;
    if (status != Status::kSuccess) return status;
    status = driver_->WaitEvent(device, stream, mark.event);
  } else {
    status = driver_->WaitEvent(device, stream, mark.event);
  }
  if (status == Status::kSuccess) *stamp = mark.stamp;
  return status;
}

Status Timeline::Wait(std::uint64_t stamp) {
  Mark mark{};
  Status status = Status::kSuccess;
  {
    const std::lock_guard lock(mutex_);
    if (Finished(stamp)) return status;
    status = Cover(stamp, &mark);
  }
  if (status == Status::kNotSupported) return WaitForDevice();
  if (status != Status::kSuccess) return status;
  status = driver_->SynchronizeEvent(device_, mark.event);
  if (status == Status::kSuccess) Finish(mark.stamp);
  return status;
}

Status Timeline::WaitTogether(const Prerequisites& all,
                              const std::function<void()>& count) {
  Status first = Status::kSuccess;
  std::vector<std::pair<Timeline*, std::uint64_t>> covered;
  for (const Prerequisite& work : all) {
    if (work.finished()) continue;
    Timeline& timeline = *work.timeline;
    covered.clear();
    const bool unmarked =
        timeline.MarkLate(work.stamp) == Status::kNotSupported;
    for (auto other = all.begin(); unmarked && other != all.end(); ++other) {
      Timeline& each = *other->timeline;
      if (each.device_ != timeline.device_ || &each == &timeline) continue;
      const std::uint64_t stamp = each.LockAndAdvance();
      if (each.FindPeers() == 0) covered.emplace_back(&each, stamp);
    }
    count();
    const Status status =
        unmarked ? timeline.WaitForDevice() : timeline.Wait(work.stamp);
    if (status == Status::kSuccess) {
      for (const auto& [each, stamp] : covered) each->Finish(stamp);
    } else if (first == Status::kSuccess) {
      first = status;
    }
  }
  return first;
}

DeviceBits Timeline::FindPeers() {
  if (role() != Role::kDevice) return 0;
  const DeviceBits told = Peers::Of(device_);
  const void* block = last_block_.load();
  if (block == nullptr && told == 0) return 0;
  DeviceBits found = 0;
  for (int peer = 0; peer < device_count_; ++peer) {
    if (peer == device_ || !driver_->HasContext(peer)) continue;
    if (((told | peers_) & BitOf(peer)) != 0 ||
        (block != nullptr && driver_->PeerReaches(device_, block, peer))) {
      found |= BitOf(peer);
    }
  }
  peers_ |= found;
  return found;
}

Status Timeline::WaitForDevice() {
  const std::uint64_t stamp = LockAndAdvance();
  Status status = SynchronizeOutsideCaptures(*driver_, device_);
  const DeviceBits peers = status == Status::kSuccess ? FindPeers() : 0;
  for (int peer = 0; peer < device_count_ && peers != 0; ++peer) {
    if (peer == device_ || (peers & BitOf(peer)) == 0) continue;
    const Status waited = SynchronizeOutsideCaptures(*driver_, peer);
    if (status == Status::kSuccess) status = waited;
  }
  if (status == Status::kSuccess) Finish(stamp);
  return status;
}

bool Timeline::WaitWith(const std::function<bool()>& wait) {
  const std::uint64_t stamp = LockAndAdvance();
  if (!wait()) return false;
  if (FindPeers() == 0) Finish(stamp);
  return true;
}

bool Timeline::Close(bool mark) {
  const std::lock_guard lock(mutex_);
  StreamHandle stream = std::exchange(stream_, nullptr);
  closed_ = true;
  if (stream == nullptr || WasReset()) return false;
  // If no one else has the timeline, no memory depends on it.
  if (mark && weak_from_this().use_count() > 1 &&
      CheckNotCapturing(*driver_, device_, stream) == Status::kSuccess) {
    Record(stream, now());
  }
  return true;
}

void Timeline::AbandonAll(const Driver& driver, int device) {
  for (const auto& timeline : Registry::On(driver, device)) {
    const std::lock_guard lock(timeline->mutex_);
    if (timeline->role() == Role::kStream) timeline->stream_ = nullptr;
    timeline->Finish(timeline->Advance());
    timeline->DestroyEvents();
    timeline->peers_ = 0;
  }
}

}  // namespace cucache::detail
