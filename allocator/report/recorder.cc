#include "report/recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <new>
#include <tuple>

#include "base/messages.h"
#include "base/tags.h"
#include "base/text.h"

namespace cucache::detail {
namespace {

constexpr std::size_t kLongestHead = 72;

char* Put(char* out, std::string_view text) {
  return std::copy(text.begin(), text.end(), out);
}

char* PutCell(char* out, std::uint64_t number) {
  // The narrower type is quicker to divide.
  const auto narrow = static_cast<std::uint32_t>(number);
  out = number == narrow ? std::to_chars(out, out + 20, narrow).ptr
                         : std::to_chars(out, out + 20, number).ptr;
  *out = ',';
  return out + 1;
}

// The cells op, id, bytes and rows.
char* PutHead(char* out, const Recorder::Event& event, std::uint64_t id) {
  using Op = Recorder::Op;
  if (event.op == Op::kFree || event.op == Op::kUse) {
    out = event.op == Op::kFree ? Put(out, "free,") : Put(out, "use,");
    return Put(PutCell(out, id), ",,");
  }
  if (event.op == Op::kAlloc) {
    out = PutCell(Put(out, "alloc,"), id);
  } else {
    out = Put(out, event.op == Op::kFail   ? "fail,,"
                   : event.op == Op::kHeld ? "held,,"
                                           : "capacity,,");
  }
  out = PutCell(out, event.bytes);
  return event.rows > 1 ? PutCell(out, event.rows) : Put(out, ",");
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
  failed_ = !file_.Write(fmt::format(
      "# cucache trace, format 1\n"
      "op,id,bytes,rows,stream,thread,device,kind,tag,alignment{}\n",
      stacks_ ? ",stack" : ""));
}

[[gnu::noinline]] const std::string& Recorder::TagCell(std::uint32_t tag) {
  std::string& cell = tag_cells_[tag];
  if (cell.empty()) cell = CsvText(TagName(tag));
  return cell;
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
    rows +=
        fmt::format("frame,{},,,,,,,{},,{}\n", frame.id, CsvText(frame.name),
                    frame.caller == 0 ? "" : std::to_string(frame.caller));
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
  const Role role = RoleOf(event.actor);
  if (role == Role::kStream || role == Role::kRaw) {
    text = std::to_string(SerialOf(event.actor));
  } else {
    text = role == Role::kThread || role == Role::kDefaults ? "0" : "sync";
  }
  (text += ',') += std::to_string(SerialOf(event.thread));
  (text += ',') += std::to_string(event.device);
  (text += ',') += event.kind == MemoryKind::kDevice ? "" : Name(event.kind);
  text += ',';
  if (event.tag != 0) text += TagCell(event.tag);
  text += ',';
  if (event.alignment != 0) text += std::to_string(event.alignment);
  if (stacks_) text += ',';
  if (event.stack != 0) text += std::to_string(event.stack);
  return text += '\n';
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
      const std::size_t most = length + kLongestHead + tail.size();
      if (text_.size() < most) text_.resize(2 * most);
      // Addresses share their high bits, so this keeps ids distinct and short.
      if (first_ == 0) first_ = event.address;
      const std::uint64_t id = (event.address ^ first_) / kMinAlignment + 1;
      length = Put(PutHead(&text_[length], event, id), tail) - text_.data();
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
