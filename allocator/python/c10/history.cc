#include "history.h"

#include <algorithm>
#include <utility>

namespace cucache::pytorch {

MemoryHistory::Labels& MemoryHistory::ThreadLabels() {
  thread_local Labels labels;
  return labels;
}

void MemoryHistory::Configure(bool enabled, CreateContextFn gather,
                              std::size_t max_entries, RecordContext when,
                              bool clear,
                              const std::vector<std::string>& skipped_actions) {
  std::unordered_set<TraceEntry::Action> skipped;
  for (const std::string& name : skipped_actions) {
    skipped.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
  }
  const std::lock_guard lock(mutex_);
  skipped_ = std::move(skipped);
  max_entries_ = std::max<std::size_t>(max_entries, 1);
  gather_ = gather;
  when_ = when;
  enabled_ = enabled;
  listening_ = enabled || !trackers_.empty();
  if (enabled && !clear) return;
  for (auto& entries : entries_) entries.clear();
  annotations_.clear();
}

void MemoryHistory::Attach(AllocatorTraceTracker tracker) {
  const std::lock_guard lock(mutex_);
  trackers_.push_back(std::move(tracker));
  listening_ = true;
}

Stack MemoryHistory::Gather(RecordContext need) const {
  const CreateContextFn gather = gather_;
  return enabled_ && gather != nullptr && when_ >= need ? gather() : nullptr;
}

void MemoryHistory::Record(TraceEntry::Action action,
                           const EventSubject& subject, Stack stack,
                           const std::string* note) {
  if (!listening_) return;
  if (when_ < RecordContext::ALLOC) stack = nullptr;
  const Labels& labels = ThreadLabels();
  TraceEntry entry(action, subject.device, subject.address, subject.bytes,
                   subject.stream, subject.pool, c10::getApproximateTime(),
                   std::move(stack),
                   labels.compiling.empty() ? "N/A" : labels.compiling.back(),
                   note != nullptr ? *note : labels.user);

  const std::lock_guard lock(mutex_);
  for (const AllocatorTraceTracker& tracker : trackers_) tracker(entry);
  if (!enabled_ || skipped_.contains(action)) return;
  std::deque<TraceEntry>& entries = entries_[subject.device];
  while (entries.size() >= max_entries_) entries.pop_front();
  entries.push_back(std::move(entry));
}

void MemoryHistory::Annotate(
    c10::DeviceIndex device,
    const std::vector<std::pair<std::string, std::string>>& notes) {
  const std::lock_guard lock(mutex_);
  while (annotations_.size() >= max_entries_) annotations_.pop_front();
  auto& entry = annotations_.emplace_back(device, c10::getApproximateTime());
  for (const auto& [name, value] : notes) entry.recordUserMetadata(name, value);
}

void MemoryHistory::CopyTo(SnapshotInfo& snapshot, int devices) {
  const std::lock_guard lock(mutex_);
  const auto nanoseconds = clock_.makeConverter();
  const auto copy = [&](const auto& from, auto& to) {
    to.assign(from.begin(), from.end());
    for (auto& entry : to) {
      entry.time_.t_ = nanoseconds(entry.time_.approx_t_) / 1000;
    }
  };
  for (int device = 0; device < devices; ++device) {
    copy(entries_[device], snapshot.device_traces.emplace_back());
  }
  copy(annotations_, snapshot.external_annotations);
}

}  // namespace cucache::pytorch
