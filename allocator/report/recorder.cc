#include "report/recorder.h"

#include <algorithm>
#include <charconv>
#include <new>

#include "base/messages.h"
#include "base/tags.h"

namespace cucache::detail {
namespace {

// Of a line, apart from its tag.
constexpr std::size_t kLongestLine = 192;

char* Put(char* out, std::string_view text) {
  return std::copy(text.begin(), text.end(), out);
}

char* PutCell(char* out, std::uint64_t number) {
  out = std::to_chars(out, out + 20, number).ptr;
  *out = ',';
  return out + 1;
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

const std::string& Recorder::TagCell(std::uint32_t tag) {
  if (tag >= tag_cells_.size()) tag_cells_.resize(tag + 1);
  std::string& cell = tag_cells_[tag];
  if (tag == 0 || !cell.empty()) return cell;
  const std::string& name = TagName(tag);
  cell = '"';
  // A spreadsheet would run these as formulas. Readers drop the apostrophe.
  if (std::string_view("=+-@\t\r'").find(name[0]) != std::string_view::npos) {
    cell += '\'';
  }
  for (const char c : name) cell.append(c == '"' ? 2 : 1, c);
  return cell += '"';
}

char* Recorder::Format(const Event& event, char* out) {
  const bool alloc = event.op == Op::kAlloc;
  out = alloc                   ? Put(out, "alloc,")
        : event.op == Op::kFree ? Put(out, "free,")
                                : Put(out, "use,");
  out = PutCell(out, event.address);
  out = alloc ? PutCell(out, event.bytes) : Put(out, ",");
  out = event.rows > 1 ? PutCell(out, event.rows) : Put(out, ",");
  const Role role = RoleOf(event.actor);
  if (role == Role::kStream || role == Role::kRaw) {
    out = PutCell(out, SerialOf(event.actor));
  } else if (role == Role::kThread || role == Role::kDefaults) {
    out = Put(out, "0,");
  } else {
    out = Put(out, "sync,");
  }
  out = PutCell(out, SerialOf(event.thread));
  out = PutCell(out, event.device);
  if (event.kind != MemoryKind::kDevice) out = Put(out, Name(event.kind));
  out = Put(out, ",");
  if (event.tag != 0) out = Put(out, TagCell(event.tag));
  out = Put(out, ",");
  if (event.alignment != 0) out = PutCell(out, event.alignment) - 1;
  return Put(out, "\n");
}

void Recorder::Flush() noexcept {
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
      const std::size_t most =
          length + kLongestLine + TagCell(event.tag).size();
      if (text_.size() < most) text_.resize(2 * most);
      length = Format(event, &text_[length]) - text_.data();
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
