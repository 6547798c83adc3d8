// cucache's own format, which docs/traces.md defines.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/placement_options.h"
#include "cucache/error.h"
#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::string_view kFormatComment = "cucache trace, format ";

constexpr std::uint64_t kNewestFormat = 2;

// These follow the values of Op.
enum class RowKind {
  kOlder = kOpNames.size(),
  kFail,
  kHeld,
  kCapacity,
  kFrame,
  kDevice,
  kTime,
  kOption,
  kSet,
  kAbout,
  kSegment,
  kLive,
  kUnused,
  kEnd,
};
constexpr auto kRowNames = [] {
  constexpr std::array kOthers{"older",   "fail", "held",   "capacity", "frame",
                               "device",  "time", "option", "set",      "about",
                               "segment", "live", "unused", "end"};
  std::array<std::string_view, kOpNames.size() + kOthers.size()> names;
  std::ranges::copy(kOthers, std::ranges::copy(kOpNames, names.begin()).out);
  return names;
}();

// The number in the first comment. A file need not have that.
std::uint64_t FormatIn(std::string_view line) {
  std::uint64_t format = 1;
  if (const std::size_t at = line.find(kFormatComment);
      at != std::string_view::npos) {
    std::from_chars(line.data() + at + kFormatComment.size(),
                    line.data() + line.size(), format);
  }
  return format;
}

class NativeReader {
 public:
  NativeReader(CsvReader& table, TraceBuilder& builder)
      : table_(table), builder_(builder) {}

  void Read() {
    ReadComments();
    const std::array typed{op_,     id_,     bytes_, rows_,     stream_,
                           thread_, device_, kind_,  alignment_};
    table_.TellRowsBy(id_, std::ranges::count(typed, 0) == 0);
    while (table_.NextEvenIfCut()) {
      const std::optional<RowKind> op = FindOp();
      if (IsCut(op)) return builder_.NoteCutLine(table_.line());
      table_.CheckRow();
      if (!op) {
        table_.FailCell(op_, "but must be alloc, free or another known row");
      }
      std::size_t& fewest = fewest_cells_[static_cast<int>(*op)];
      if (fewest == 0 || table_.cells() < fewest) fewest = table_.cells();
      *op < RowKind::kOlder ? ReadEvent(static_cast<Op>(*op)) : ReadAside(*op);
    }
    ReadOlderTotals();
  }

 private:
  void ReadComments() {
    for (const std::string& comment : table_.comments()) {
      if (!comment.starts_with(kFormatComment)) {
        builder_.trace().comments.push_back(comment);
        continue;
      }
      format_ = FormatIn(comment);
      // Converted files say more on this line.
      recording_ = comment.size() == kFormatComment.size() + 1;
      program_.lacks_end = recording_ && format_ > 1;  // Until its last row.
      if (comment.find("(PyTorch ") != std::string::npos) {
        program_.allocator = Program::Allocator::kPyTorch;
      }
    }
  }

  // The first release's `convert` gave older blocks only in a comment.
  void ReadOlderTotals() {
    for (const std::string& comment : table_.comments()) {
      unsigned device = 0;
      unsigned long long bytes = 0;
      if (std::sscanf(comment.c_str(),
                      "device %2u: its own allocator reserved up to %*[0-9] "
                      "bytes; older blocks (not in this file) took %19llu",
                      &device, &bytes) == 2 &&
          bytes != 0) {
        builder_.SetOlderTotal(device, bytes);
      }
    }
  }

  std::optional<RowKind> FindOp() const {
    const std::string_view cell = table_.Cell(op_);
    for (std::size_t i = 0; i < kRowNames.size(); ++i) {
      if (EqualsFolded(cell, kRowNames[i])) return static_cast<RowKind>(i);
    }
    return std::nullopt;
  }

  // The recorder ends every line, so there a missing newline is proof. In other
  // files the row must also stop short of those like it.
  bool IsCut(std::optional<RowKind> op) const {
    if (table_.ending() == CsvReader::Ending::kNewline) return false;
    if (recording_) return true;
    if (table_.ending() == CsvReader::Ending::kOpenQuote) return false;
    if (table_.cells() == 1) {
      const std::string_view cell = table_.Cell(0);
      return std::any_of(kRowNames.begin(), kRowNames.end(), [&](auto name) {
        return EqualsFolded(cell, name.substr(0, cell.size()));
      });
    }
    return op && table_.cells() < fewest_cells_[static_cast<int>(*op)];
  }

  std::string_view Tag() const {
    return format_ == 1 ? table_.TextAfterApostrophe(tag_) : table_.Text(tag_);
  }

  // The cells that say who made a call.
  Call ReadCaller() const {
    Call call;
    call.thread = table_.Unsigned(thread_, 0);
    const std::string_view cell = table_.Cell(stream_);
    if (EqualsFolded(cell, "sync")) {
      call.form = Call::Form::kSynchronous;
    } else if (EqualsFolded(cell, "deferred")) {
      call.form = Call::Form::kDeferred;
    } else if (EqualsFolded(cell, "legacy")) {
      call.form = Call::Form::kLegacy;
    } else if (EqualsFolded(cell.substr(0, 3), "raw")) {
      call.form = Call::Form::kRaw;
      const auto [end, error] =
          std::from_chars(cell.data() + 3, cell.end(), call.stream);
      if (error != std::errc() || end != cell.end() || call.stream == 0) {
        table_.FailCell(stream_, "but a number from 1 must follow raw");
      }
    } else {
      call.stream = table_.Unsigned(stream_, 0);
    }
    return call;
  }

  Call ReadRequest(std::uint64_t id = 0) const {
    Call call = ReadCaller();
    call.id = id;
    call.bytes = table_.Unsigned(bytes_);
    call.rows = table_.Unsigned(rows_, 1);
    call.alignment = table_.Unsigned(alignment_, 0);
    call.device = table_.Unsigned(device_, 0);
    call.kind = ReadKind();
    call.stack = ReadStack();
    call.tag = Tag();
    return call;
  }

  void ReadEvent(Op op) {
    if (op == Op::kAlloc) {
      if (builder_.Alloc(ReadRequest(table_.Unsigned(id_)))) return;
      table_.FailCell(id_, "which is already live");
    }
    Call call = ReadCaller();
    if (op == Op::kFree || op == Op::kUse) {
      call.id = table_.Unsigned(id_);
      if (op == Op::kFree ? builder_.Free(call) : builder_.Use(call)) return;
      table_.FailCell(id_,
                      "which is not live: it was never allocated, or is "
                      "already freed");
    }
    call.device = table_.Unsigned(device_, 0);
    call.bytes = table_.Unsigned(op >= Op::kCapture ? id_ : bytes_, 0);
    call.rows = table_.Unsigned(rows_, 1);
    builder_.Other(op, call);
  }

  void ReadAside(RowKind op) {
    switch (op) {
      case RowKind::kOlder:
        if (builder_.AllocOlder(ReadRequest(table_.Unsigned(id_)))) return;
        table_.FailCell(id_, "which is already live");
      case RowKind::kFrame:
        return ReadFrame();
      case RowKind::kTime:
        return builder_.SetTime(table_.Unsigned(id_, 0));
      case RowKind::kOption:
      case RowKind::kSet:
        return ReadSetting(/*in_code=*/op == RowKind::kSet);
      case RowKind::kAbout:
        return ReadAbout();
      case RowKind::kSegment:
        starts_segment_ = true;
        return;
      case RowKind::kEnd:
        program_.lacks_end = false;
        return;
      default:
        return ReadAmount(op, ReadRequest());
    }
  }

  void ReadAmount(RowKind op, const Call& call) {
    switch (op) {
      case RowKind::kFail:
        return builder_.Fail(call, capacities_[{call.device, call.kind}]);
      case RowKind::kHeld:
        return builder_.SetReserved(call.device, call.bytes, call.kind);
      case RowKind::kCapacity:
        capacities_[{call.device, call.kind}] = call.bytes;
        return;
      case RowKind::kDevice:
        return builder_.SetDeviceSize(call.device, call.bytes);
      default:
        return builder_.AddToLayout(
            call.device,
            {table_.Unsigned(id_, 0), call.bytes,
             op == RowKind::kLive ? Span::State::kLive : Span::State::kFree,
             builder_.sites().Site(call.tag, call.stack),
             std::exchange(starts_segment_, false)});
    }
  }

  void ReadSetting(bool in_code) {
    table_.Require({"tag"});
    const std::string_view text = Tag();
    const std::size_t sign = std::min(text.find('='), text.size());
    Program::Setting setting{std::string(text.substr(0, sign)),
                             std::string(text.substr(sign)).erase(0, 1),
                             in_code};
    // Others, such as `trace`, would let a file choose what a replay writes.
    const auto known = detail::PlacementOptions({});
    if (std::ranges::none_of(known, [&](const auto& one) {
          return one.first == setting.name;
        })) {
      table_.FailCell(tag_, "which is no option that a trace may set");
    }
    try {
      CuAllocatorOptions().Set(setting.name, setting.value);
    } catch (const InvalidArgument& error) {
      table_.Fail(error.what());
    }
    std::erase_if(program_.settings, [&](const Program::Setting& earlier) {
      return earlier.name == setting.name;
    });
    program_.settings.push_back(std::move(setting));
  }

  void ReadAbout() {
    const std::string_view fact = table_.Cell(table_.Require({"tag"}));
    const auto& names = Program::kAllocatorNames;
    const auto* const allocator = std::ranges::find_if(
        names, [&](std::string_view name) { return EqualsFolded(fact, name); });
    if (allocator != names.end()) {
      program_.allocator =
          static_cast<Program::Allocator>(allocator - names.begin());
    } else if (EqualsFolded(fact, "lacks-start")) {
      program_.lacks_start = true;
    } else if (EqualsFolded(fact, "lacks-end")) {
      program_.lacks_end = true;
    } else {
      table_.FailCell(tag_,
                      "but must be an allocator, lacks-start or lacks-end");
    }
  }

  void ReadFrame() {
    SiteTable& sites = builder_.sites();
    const std::uint32_t caller = ReadStack();
    if (builder_.trace().stacks[caller].depth == StackNode::kMaxDepth) {
      table_.Fail("the stack is over the limit of " +
                  Counted(StackNode::kMaxDepth, "frame"));
    }
    builder_.CheckEventCount(stacks_.size() + 1);
    const std::uint32_t stack = sites.Stack(caller, sites.Frame(Tag()));
    if (!stacks_.emplace(table_.Unsigned(id_), stack).second) {
      table_.FailCell(id_, "which an earlier frame has");
    }
  }

  // Without frames, a column of this name is the user's own, and is ignored.
  std::uint32_t ReadStack() const {
    if (stacks_.empty() || table_.Cell(stack_).empty()) return 0;
    const auto found = stacks_.find(table_.Unsigned(stack_));
    if (found == stacks_.end()) {
      table_.FailCell(stack_, "which is the id of no earlier frame");
    }
    return found->second;
  }

  MemoryKind ReadKind() const {
    const std::string_view cell = table_.Cell(kind_);
    if (cell.empty()) return MemoryKind::kDevice;
    for (int i = 0; i < kMemoryKinds; ++i) {
      const auto kind = static_cast<MemoryKind>(i);
      if (EqualsFolded(cell, Name(kind))) return kind;
    }
    table_.FailCell(kind_, "but must be device, pinned or managed");
  }

  CsvReader& table_;
  TraceBuilder& builder_;
  Program& program_ = builder_.trace().program;
  const int op_ = table_.Require({"op"});
  const int id_ = table_.Require({"id"});
  const int bytes_ = table_.Require({"bytes"});
  const int rows_ = table_.Find({"rows"});
  const int stream_ = table_.Find({"stream"});
  const int thread_ = table_.Find({"thread"});
  const int device_ = table_.Find({"device"});
  const int kind_ = table_.Find({"kind"});
  const int tag_ = table_.Find({"tag"});
  const int alignment_ = table_.Find({"alignment"});
  const int stack_ = table_.Find({"stack"});
  std::unordered_map<std::uint64_t, std::uint32_t> stacks_;  // By frame's id.
  std::map<std::pair<std::uint64_t, MemoryKind>, std::uint64_t> capacities_;
  std::uint64_t format_ = 1;
  bool recording_ = false;
  bool starts_segment_ = false;
  std::array<std::size_t, kRowNames.size()> fewest_cells_{};  // 0: none yet.
};

}  // namespace

void CheckFormatVersion(const Input& input) {
  const std::string_view start = input.window().substr(0, 100);
  const std::uint64_t format =
      FormatIn(start.substr(0, start.find_first_of("\r\n")));
  if (format == 0 || format > kNewestFormat) {
    input.Fail("the trace is in format " + std::to_string(format) +
               ", but this cucache reads formats 1 and 2; use a newer cucache");
  }
}

void ReadNativeCsv(CsvReader& table, TraceBuilder& builder) {
  builder.trace().format = "cucache trace";
  NativeReader(table, builder).Read();
}

}  // namespace cucache::trace
