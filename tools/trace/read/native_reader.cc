// cucache's own format, which docs/traces.md defines.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::string_view kFormatComment = "cucache trace, format ";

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
      const std::optional<Op> op = FindOp();
      if (IsCut(op)) return builder_.NoteCutLine(table_.line());
      table_.CheckRow();
      if (!op) table_.FailCell(op_, "but must be alloc, free or use");
      ReadRow(*op);
    }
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

  std::optional<Op> FindOp() const {
    const std::string_view cell = table_.Cell(op_);
    for (std::size_t i = 0; i < kOpNames.size(); ++i) {
      if (EqualsFolded(cell, kOpNames[i])) return static_cast<Op>(i);
    }
    return std::nullopt;
  }

  // The recorder ends every line, so there a missing newline is proof. In other
  // files the row must also stop short of those like it.
  bool IsCut(std::optional<Op> op) const {
    if (table_.ending() == CsvReader::Ending::kNewline) return false;
    if (recording_) return true;
    if (table_.ending() == CsvReader::Ending::kOpenQuote) return false;
    if (table_.cells() == 1) {
      const std::string_view cell = table_.Cell(0);
      return std::any_of(kOpNames.begin(), kOpNames.end(), [&](auto name) {
        return EqualsFolded(cell, name.substr(0, cell.size()));
      });
    }
    return op && table_.cells() < fewest_cells_[static_cast<int>(*op)];
  }

  void ReadRow(Op op) {
    std::size_t& fewest = fewest_cells_[static_cast<int>(op)];
    if (fewest == 0 || table_.cells() < fewest) fewest = table_.cells();

    Call call;
    call.id = table_.Unsigned(id_);
    call.stream = EqualsFolded(table_.Cell(stream_), "sync")
                      ? Call::kSynchronousStream
                      : table_.Unsigned(stream_, 0);
    call.thread = table_.Unsigned(thread_, 0);
    if (op != Op::kAlloc) {
      if (op == Op::kFree ? builder_.Free(call) : builder_.Use(call)) return;
      table_.FailCell(id_,
                      "which is not live: it was never allocated, or is "
                      "already freed");
    }
    call.bytes = table_.Unsigned(bytes_);
    call.rows = table_.Unsigned(rows_, 1);
    call.alignment = table_.Unsigned(alignment_, 0);
    call.device = table_.Unsigned(device_, 0);
    call.kind = ReadKind();
    call.tag = table_.Text(tag_);
    if (!builder_.Alloc(call)) table_.FailCell(id_, "which is already live");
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
  bool recording_ = false;
  std::array<std::size_t, kOpNames.size()> fewest_cells_{};  // 0: none yet.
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
