#include "order/timeline.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/fork.h"
#include "base/retry.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

// All timelines of this process. A forked child must not touch its parent's.
struct Registry {
  std::mutex mutex;
  std::unordered_set<Timeline*> all;
};

// A copy, so that the registry is not locked across driver calls.
std::vector<std::shared_ptr<Timeline>> TimelinesOn(const Driver& driver,
                                                   int device,
                                                   bool streams_only) {
  std::vector<std::shared_ptr<Timeline>> found;
  Registry& registry = OfThisProcess<Registry>();
  const std::lock_guard lock(registry.mutex);
  for (Timeline* timeline : registry.all) {
    if (timeline->driver().get() != &driver || timeline->device() != device ||
        (streams_only && timeline->role() != Role::kStream)) {
      continue;
    }
    found.push_back(timeline->weak_from_this().lock());
    if (found.back() == nullptr) found.pop_back();  // It is being destroyed.
  }
  return found;
}

}  // namespace

bool AllFinished(const Dependencies& dependencies) {
  return std::all_of(dependencies.begin(), dependencies.end(),
                     [](const Dependency& work) { return work.finished(); });
}

void Depend(Dependencies* dependencies, Timeline& timeline,
            std::uint64_t stamp) {
  for (Dependency& work : *dependencies) {
    if (work.timeline.get() == &timeline) {
      work.stamp = std::max(work.stamp, stamp);
      return;
    }
  }
  dependencies->push_back({timeline.shared_from_this(), stamp});
}

Status CheckNotCapturing(Driver& driver, int device, StreamHandle stream) {
  CaptureInfo capture;
  const Status status = driver.QueryCapture(device, stream, &capture);
  if (status != Status::kSuccess) return status;
  return capture.capturing ? Status::kCaptureUnsupported : Status::kSuccess;
}

Status CheckDeviceNotCapturing(Driver& driver, int device) {
  for (const auto& timeline : TimelinesOn(driver, device, true)) {
    const Status status = timeline->CheckStream();
    if (status != Status::kSuccess) return status;
  }
  return CheckNotCapturing(driver, device, LegacyStream());
}

Timeline::Timeline(std::shared_ptr<Driver> driver, int device, Role role,
                   StreamHandle stream)
    : driver_(std::move(driver)),
      device_(device),
      key_(NewKey(role)),
      now_(role == Role::kRaw ? 0 : 1),
      stream_(role == Role::kDefaults ? LegacyStream() : stream) {}

std::shared_ptr<Timeline> Timeline::Make(std::shared_ptr<Driver> driver,
                                         int device, Role role,
                                         StreamHandle stream) {
  std::shared_ptr<Timeline> timeline(
      new Timeline(std::move(driver), device, role, stream));
  Registry& registry = OfThisProcess<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.all.insert(timeline.get());
  return timeline;
}

Timeline::~Timeline() {
  DestroyEvents();
  Registry& registry = OfThisProcess<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.all.erase(this);
}

void Timeline::DestroyEvents() {
  for (const Mark& mark : marks_) spare_events_.push_back(mark.event);
  for (EventHandle event : spare_events_) {
    TryTwice([&] { return driver_->DestroyEvent(device_, event); });
  }
  marks_.clear();
  spare_events_.clear();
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
  const CaptureGate::Pass pass;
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

Status Timeline::CheckStream() {
  const std::lock_guard lock(mutex_);
  return stream_ == nullptr ? Status::kSuccess
                            : CheckNotCapturing(*driver_, device_, stream_);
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
    const CaptureGate::Pass pass;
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

Status Timeline::WaitTogether(const Dependencies& all,
                              const std::function<void()>& count) {
  Status first = Status::kSuccess;
  std::vector<std::pair<Timeline*, std::uint64_t>> covered;
  for (const Dependency& work : all) {
    if (work.finished()) continue;
    Timeline& timeline = *work.timeline;
    covered.clear();
    const bool unmarked =
        timeline.MarkLate(work.stamp) == Status::kNotSupported;
    for (auto other = all.begin(); unmarked && other != all.end(); ++other) {
      Timeline& each = *other->timeline;
      if (each.device_ != timeline.device_ || &each == &timeline) continue;
      const std::lock_guard lock(each.mutex_);
      covered.emplace_back(&each, each.Advance());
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

Status Timeline::WaitForDevice() {
  const CaptureGate::Pass pass(device_);
  if (!pass) return Status::kCaptureUnsupported;
  Status status = CheckDeviceNotCapturing(*driver_, device_);
  if (status != Status::kSuccess) return status;
  WaitWith([&] {
    status = driver_->SynchronizeDevice(device_);
    return status == Status::kSuccess;
  });
  return status;
}

bool Timeline::WaitWith(const std::function<bool()>& wait) {
  std::unique_lock lock(mutex_);
  const std::uint64_t stamp = Advance();
  lock.unlock();
  if (!wait()) return false;
  Finish(stamp);
  return true;
}

bool Timeline::Close(bool mark) {
  const std::lock_guard lock(mutex_);
  StreamHandle stream = std::exchange(stream_, nullptr);
  closed_ = true;
  if (stream == nullptr) return false;
  // If no one else has the timeline, no memory depends on it.
  if (mark && weak_from_this().use_count() > 1 &&
      CheckNotCapturing(*driver_, device_, stream) == Status::kSuccess) {
    Record(stream, now());
  }
  return true;
}

void Timeline::AbandonAll(const Driver& driver, int device) {
  for (const auto& timeline : TimelinesOn(driver, device, false)) {
    const std::lock_guard lock(timeline->mutex_);
    if (timeline->role() == Role::kStream) timeline->stream_ = nullptr;
    timeline->Finish(timeline->Advance());
    timeline->DestroyEvents();
  }
}

}  // namespace cucache::detail
