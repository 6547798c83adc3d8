// cucache's own format, which docs/traces.md defines.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::string_view kFormatComment = "cucache trace, format ";

// The first three are as in Op.
enum class RowKind {
  kAlloc,
  kFree,
  kUse,
  kOlder,
  kFail,
  kHeld,
  kCapacity,
  kFrame
};
constexpr std::array<std::string_view, 8> kRowNames{
    "alloc", "free", "use", "older", "fail", "held", "capacity", "frame"};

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
      if (!op)
        table_.FailCell(op_,
                        "but must be alloc, free, use, older, fail, held, "
                        "capacity or frame");
      ReadRow(*op);
    }
    ReadOlderTotals();
  }

 private:
  void ReadComments() {
    for (const std::string& comment : table_.comments()) {
      if (!comment.starts_with(kFormatComment)) {
        builder_.trace().comments.push_back(comment);
      }
      // Converted files say more on this line.
      recording_ |= comment == std::string(kFormatComment) + "1";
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

  void ReadRow(RowKind op) {
    std::size_t& fewest = fewest_cells_[static_cast<int>(op)];
    if (fewest == 0 || table_.cells() < fewest) fewest = table_.cells();

    if (op == RowKind::kFrame) return ReadFrame();
    Call call;
    if (op <= RowKind::kOlder) call.id = table_.Unsigned(id_);
    call.stream = EqualsFolded(table_.Cell(stream_), "sync")
                      ? Call::kSynchronousStream
                      : table_.Unsigned(stream_, 0);
    call.thread = table_.Unsigned(thread_, 0);
    if (op == RowKind::kFree || op == RowKind::kUse) {
      if (op == RowKind::kFree ? builder_.Free(call) : builder_.Use(call))
        return;
      table_.FailCell(id_,
                      "which is not live: it was never allocated, or is "
                      "already freed");
    }
    call.bytes = table_.Unsigned(bytes_);
    call.rows = table_.Unsigned(rows_, 1);
    call.alignment = table_.Unsigned(alignment_, 0);
    call.device = table_.Unsigned(device_, 0);
    call.kind = ReadKind();
    call.stack = ReadStack();
    call.tag = table_.Text(tag_);
    if (op == RowKind::kHeld) {
      builder_.SetReserved(call.device, call.bytes, call.kind);
    } else if (op == RowKind::kCapacity) {
      capacities_[{call.device, call.kind}] = call.bytes;
    } else if (op == RowKind::kFail) {
      builder_.Fail(call, capacities_[{call.device, call.kind}]);
    } else if (!(op == RowKind::kAlloc ? builder_.Alloc(call)
                                       : builder_.AllocOlder(call))) {
      table_.FailCell(id_, "which is already live");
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
    const std::uint32_t stack =
        sites.Stack(caller, sites.Frame(table_.Text(tag_)));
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
  bool recording_ = false;
  std::array<std::size_t, kRowNames.size()> fewest_cells_{};  // 0: none yet.
};

}  // namespace

void CheckFormatVersion(const Input& input) {
  std::string_view line = input.window().substr(0, 100);
  line = line.substr(0, line.find_first_of("\r\n"));
  const std::size_t at = line.find(kFormatComment);
  if (at == std::string_view::npos) return;
  std::uint64_t version = 1;
  std::from_chars(line.data() + at + kFormatComment.size(),
                  line.data() + line.size(), version);
  if (version != 1) {
    input.Fail("the trace is in format " + std::to_string(version) +
               ", but this cucache reads only format 1; use a newer cucache");
  }
}

void ReadNativeCsv(CsvReader& table, TraceBuilder& builder) {
  builder.trace().format = "cucache trace";
  NativeReader(table, builder).Read();
}

}  // namespace cucache::trace
