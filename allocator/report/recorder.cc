#include "report/recorder.h"

#include <algorithm>
#include <new>
#include <tuple>

#include "base/messages.h"
#include "base/tags.h"
#include "base/trace_rows.h"

namespace cucache::detail {
namespace {

RowHead HeadOf(const Recorder::Event& event, std::uint64_t id) {
  switch (event.op) {
    case Recorder::Op::kAlloc:
      return {"alloc", id, event.bytes, event.rows};
    case Recorder::Op::kFree:
      return {"free", id};
    case Recorder::Op::kUse:
      return {"use", id};
    case Recorder::Op::kFail:
      return {"fail", 0, event.bytes, event.rows};
    case Recorder::Op::kHeld:
      return {"held", 0, event.bytes};
    default:
      return {"capacity", 0, event.bytes};
  }
}

std::optional<std::uint64_t> StreamNumber(StreamKey key) {
  if (IsDefault(key)) return 0;
  if (RoleOf(key) == Role::kStream || RoleOf(key) == Role::kRaw) {
    return SerialOf(key);
  }
  return std::nullopt;
}

[[gnu::noinline]] std::string TailOf(const Recorder::Event& event,
                                     bool stacks) {
  return RowTail{
      .stream = StreamNumber(event.actor),
      .thread = SerialOf(event.thread),
      .device = event.device,
      .kind = event.kind,
      .tag = event.tag != 0 ? TagName(event.tag) : std::string_view(),
      .alignment = event.alignment,
      .stack = event.stack}
      .Text(stacks);
}

}  // namespace

void Recorder::Entry::Saw(Address address) noexcept {
  event_.address = address;
  due_ = recorder_->Queue({event_});
}

void Recorder::Entry::Failed(std::size_t held, std::size_t capacity) noexcept {
  const auto amount = [&](Op op, std::size_t bytes) {
    return Event{op,           event_.kind,   event_.device, 0,
                 event_.actor, event_.thread, bytes};
  };
  event_.op = Op::kFail;
  recorder_->Queue(
      {amount(Op::kHeld, held), amount(Op::kCapacity, capacity), event_});
  // The program may not live to flush the trace that shows why.
  recorder_->Flush();
}

Recorder::Recorder(const std::string& path, int stack_depth)
    : stacks_(stack_depth > 0 ? std::make_unique<CallStacks>(stack_depth)
                              : nullptr),
      file_(ExpandPath(path), "the trace") {
  events_.reserve(2 * kBatch);
  writing_.reserve(2 * kBatch);
  failed_ = !file_.Write("# cucache trace, format 1\n" +
                         HeaderRow(stacks_ != nullptr));
}

bool Recorder::Queue(std::initializer_list<Event> events) noexcept {
  const std::lock_guard lock(lock_);
  try {
    for (const Event& event : events) events_.push_back(event);
  } catch (const std::bad_alloc&) {
    lost_ = true;
  }
  return events_.size() >= batch_;
}

// A stack is captured before its event is queued, so these rows cover every
// event that has been taken from the queue.
[[gnu::noinline]] bool Recorder::WriteNewFrames() {
  std::string rows;
  for (const CallStacks::Frame& frame : stacks_->TakeNewFrames()) {
    rows += FrameRow(frame.id, frame.name, frame.caller);
  }
  return rows.empty() || file_.Write(rows);
}

const std::string& Recorder::Tail(const Event& event) {
  const auto cells = [](const Event& e) {
    return std::tie(e.actor, e.thread, e.device, e.kind, e.tag, e.alignment,
                    e.stack);
  };
  // A block's tag is on its first line alone, so each kind of line has its own.
  Event& last = lasts_[event.op == Op::kAlloc];
  std::string& text = tails_[event.op == Op::kAlloc];
  if (!text.empty() && cells(last) == cells(event)) return text;
  last = event;
  return text = TailOf(event, stacks_ != nullptr);
}

[[gnu::flatten]] void Recorder::Flush() noexcept {
  const std::lock_guard write_lock(write_mutex_);
  writing_.clear();
  {
    const std::lock_guard lock(lock_);
    writing_.swap(events_);
    failed_ |= lost_;  // A trace may lack its tail, but never its middle.
  }
  if (failed_) return;
  try {
    failed_ = stacks_ && !WriteNewFrames();
    if (failed_) return;
    std::size_t length = 0;
    for (const Event& event : writing_) {
      const std::string& tail = Tail(event);
      const std::size_t most = length + RowHead::kLongest + tail.size();
      if (text_.size() < most) text_.resize(2 * most);
      // Addresses share their high bits, so this keeps ids distinct and short.
      if (first_ == 0) first_ = event.address;
      const std::uint64_t id = (event.address ^ first_) / kMinAlignment + 1;
      char* end = HeadOf(event, id).Put(&text_[length]);
      length = std::copy(tail.begin(), tail.end(), end) - text_.data();
    }
    failed_ = !file_.Write({text_.data(), length});
  } catch (const std::bad_alloc&) {
    failed_ = true;
  }
}

void Recorder::StopBatching() noexcept {
  {
    const std::lock_guard lock(lock_);
    batch_ = 1;
  }
  Flush();
}

}  // namespace cucache::detail
