#include "report/recorder.h"

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <new>
#include <vector>

#include "base/placement_options.h"
#include "base/tags.h"
#include "cucache/error.h"
#include "order/this_thread.h"

namespace cucache::detail {
namespace {

RowStream RowStreamOf(const Caller& caller, StreamRef stream) {
  using Form = RowStream::Form;
  if (stream == StreamRef::Deferred()) return {Form::kDeferred};
  switch (caller.role()) {
    case Role::kThread:
      return {};
    case Role::kDefaults:
      return {Form::kLegacy};
    case Role::kStream:
      return {Form::kStream, SerialOf(caller.key)};
    case Role::kRaw:
      return {Form::kRaw, SerialOf(caller.timeline->key())};
    default:  // While a raw stream captures, its handle is its only name.
      if (caller.branch() != 0) return {Form::kRaw, caller.branch()};
      return {Form::kSynchronous};
  }
}

[[gnu::noinline]] std::string TailOf(const Recorder::Origin::Cells& cells,
                                     bool stacks) {
  return RowTail{
      .stream = cells.stream,
      .thread = cells.thread,
      .device = cells.device,
      .kind = cells.kind,
      .tag = cells.tag != 0 ? TagName(cells.tag) : std::string_view(),
      .alignment = cells.alignment,
      .stack = cells.stack}
      .Text(stacks);
}

// What the program would have had without its own choices.
CuAllocatorOptions EnvironmentsOptions() try {
  return CuAllocatorOptions::FromEnvironment();
} catch (const InvalidArgument&) {
  return {};  // Then the program cannot have read them.
}

}  // namespace

Recorder::Origin::Origin(int its_device, MemoryKind its_kind)
    : cells{.stream = {},
            .thread = SerialOf(ThisThreadKey()),
            .device = its_device,
            .kind = its_kind} {}

Recorder::Origin::Origin(int its_device, MemoryKind its_kind,
                         const Caller& caller, StreamRef stream)
    : Origin(its_device, its_kind) {
  cells.stream = RowStreamOf(caller, stream);
  if (caller.branch() == 0) return;
  capture = caller.capture.id;
  if (caller.role() == Role::kStream)
    timeline = caller.timeline->weak_from_this();
}

Recorder::Entry::Entry(Recorder& recorder, const Origin& origin, Shape shape,
                       std::size_t alignment, std::uint32_t tag)
    : Entry(recorder, "alloc", origin) {
  head_.bytes = shape.row_bytes;
  head_.rows = shape.rows;
  origin_.cells.alignment = alignment;
  origin_.cells.tag = tag;
  if (recorder.stacks_) origin_.cells.stack = recorder.stacks_->Capture();
}

[[gnu::flatten]] void Recorder::Entry::Saw(Address address) noexcept {
  Recorder& recorder = recorder_;
  const Locked lock(recorder.lock_);
  recorder.NoteTime();
  recorder.NoteCapture(origin_);
  // Addresses share their high bits, so this keeps ids distinct and short.
  if (recorder.first_ == 0) recorder.first_ = address;
  head_.id = (address ^ recorder.first_) / kMinAlignment + 1;
  recorder.Write(head_, origin_.cells);
}

void Recorder::Entry::Failed(std::size_t held, std::size_t room,
                             std::size_t limit) noexcept {
  Recorder& recorder = recorder_;
  const Cells pool = Origin(origin_.cells.device, origin_.cells.kind).cells;
  const bool capped = limit != 0 && (room == 0 || limit < room);
  const Locked lock(recorder.lock_);
  recorder.NoteTime();
  recorder.NoteCapture(origin_);
  if (room != 0) recorder.Write({"device", 0, room}, pool);
  recorder.Write({"held", 0, held}, pool);
  recorder.Write({"capacity", 0, capped ? limit : room}, pool);
  recorder.Write({"fail", 0, head_.bytes, head_.rows}, origin_.cells);
}

Recorder::Recorder(const CuAllocatorOptions& options)
    : stacks_(options.stacks == 0
                  ? nullptr
                  : std::make_unique<CallStacks>(
                        options.stacks,
                        [this](const CallStacks::Frame& frame) {
                          AppendRow(
                              FrameRow(frame.id, frame.name, frame.caller));
                        })),
      file_(options.trace) {
  AppendRow("# cucache trace, format 2\n");
  AppendRow(HeaderRow(stacks_ != nullptr));
  NoteOptions(options);
}

void Recorder::AppendRow(const std::string& row) {
  const Locked lock(lock_);
  file_.Append(row);
}

void Recorder::NoteOptions(const CuAllocatorOptions& options) {
  const auto unchosen = PlacementOptions(EnvironmentsOptions());
  for (const auto& option : PlacementOptions(options)) {
    const bool in_code = std::ranges::find(unchosen, option) == unchosen.end();
    AppendRow(TextRow(in_code ? "set" : "option",
                      option.first + "=" + option.second, stacks_ != nullptr));
  }
}

void Recorder::Note(const RowHead& head, int device) noexcept {
  const Origin origin(device);
  const Locked lock(lock_);
  Write(head, origin.cells);
}

void Recorder::EndCaptures() noexcept {
  const Locked lock(lock_);
  for (const auto& [stream, origin] : captures_)
    Write({"capture"}, origin.cells);
  captures_.clear();
}

void Recorder::AskAboutCaptures() noexcept try {
  std::vector<Origin> known;
  {
    const Locked lock(lock_);
    for (const auto& [stream, origin] : captures_) {
      if (!origin.timeline.expired()) known.push_back(origin);
    }
    any_capture_ = !known.empty();
  }
  for (Origin& origin : known) {
    CaptureInfo now;
    StreamHandle stream = nullptr;
    if (const auto timeline = origin.timeline.lock()) {
      timeline->QueryCapture(&now, &stream);
    }
    if (now.id == std::exchange(origin.capture, 0)) continue;
    const Locked lock(lock_);
    NoteCapture(origin);
  }
} catch (const std::bad_alloc&) {
  return;  // The next call asks again.
}

void Recorder::Finish() noexcept {
  const Origin origin;
  const Locked lock(lock_);
  Write({"end"}, origin.cells);
  file_.Finish();
}

// The coarse clock is read in a few nanoseconds, and ticks every few
// milliseconds.
void Recorder::NoteTime() noexcept {
  timespec clock{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
  const std::uint64_t now = clock.tv_sec * 1'000'000 + clock.tv_nsec / 1000;
  if (now == std::exchange(last_time_, now)) [[likely]] {
    return;
  }
  if (first_time_ == 0) first_time_ = now;
  Write({"time", now - first_time_}, {});
}

void Recorder::NoteCapture(const Origin& origin) noexcept try {
  if (origin.capture == 0 && captures_.empty()) [[likely]] {
    return;
  }
  const Cells& cells = origin.cells;
  const std::pair stream(cells.stream,
                         cells.stream == RowStream() ? cells.thread : 0);
  const auto known = captures_.find(stream);
  if (origin.capture ==
      (known != captures_.end() ? known->second.capture : 0)) {
    return;
  }
  Origin change(cells.device);
  change.cells.stream = cells.stream;
  change.capture = origin.capture;
  change.timeline = origin.timeline;
  if (!origin.timeline.expired()) any_capture_ = true;
  Write({"capture", origin.capture}, change.cells);
  captures_.erase(stream);
  if (origin.capture != 0) captures_.emplace(stream, change);
} catch (const std::bad_alloc&) {
  file_.Abandon(ENOMEM);
}

void Recorder::Write(const RowHead& head, const Cells& cells) noexcept try {
  const std::uint64_t hash = cells.stream.number * 7 + cells.thread * 11 +
                             cells.tag * 3 + cells.stack * 5 +
                             static_cast<unsigned>(cells.device) * 13 +
                             (cells.alignment != 0);
  auto& [made_for, tail] = tails_[hash % tails_.size()];
  if (tail.empty() || made_for != cells) [[unlikely]] {
    tail = TailOf(cells, stacks_ != nullptr);
    made_for = cells;
  }
  std::array<char, RowHead::kLongest> text;  // NOLINT(*-member-init)
  file_.Append({text.data(), head.Put(text.data())}, tail);
} catch (const std::bad_alloc&) {
  file_.Abandon(ENOMEM);
}

}  // namespace cucache::detail
