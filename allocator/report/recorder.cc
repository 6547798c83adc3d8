#include "report/recorder.h"

#include <algorithm>
#include <charconv>
#include <new>
#include <tuple>

#include "base/messages.h"
#include "base/tags.h"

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
  if (event.op != Op::kAlloc) {
    out = event.op == Op::kFree ? Put(out, "free,") : Put(out, "use,");
    return Put(PutCell(out, id), ",,");
  }
  out = PutCell(PutCell(Put(out, "alloc,"), id), event.bytes);
  return event.rows > 1 ? PutCell(out, event.rows) : Put(out, ",");
}

void AppendQuoted(const std::string& name, std::string* text) {
  *text += '"';
  // A spreadsheet would run these as formulas. Readers drop the apostrophe.
  if (std::string_view("=+-@\t\r'").find(name[0]) != std::string_view::npos) {
    *text += '\'';
  }
  for (const char c : name) text->append(c == '"' ? 2 : 1, c);
  *text += '"';
}

}  // namespace

void Recorder::Entry::Saw(Address address) noexcept {
  event_.address = address;
  const std::lock_guard lock(recorder_->lock_);
  try {
    recorder_->events_.push_back(event_);
  } catch (const std::bad_alloc&) {
    recorder_->lost_ = true;
  }
  due_ = recorder_->events_.size() >= recorder_->batch_;
}

Recorder::Recorder(const std::string& path)
    : file_(ExpandPath(path), "the trace") {
  events_.reserve(2 * kBatch);
  writing_.reserve(2 * kBatch);
  failed_ = !file_.Write(
      "# cucache trace, format 1\n"
      "op,id,bytes,rows,stream,thread,device,kind,tag,alignment\n");
}

const std::string& Recorder::Tail(const Event& event) {
  const auto cells = [](const Event& e) {
    return std::tie(e.actor, e.thread, e.device, e.kind, e.tag, e.alignment);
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
  if (event.tag != 0) AppendQuoted(TagName(event.tag), &text);
  text += ',';
  if (event.alignment != 0) text += std::to_string(event.alignment);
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
