#include "tools/cli/pack_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "cucache/error.h"
#include "trace/read/csv_reader.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using trace::CsvReader;

// MiniMalloc reads no quotes, so only text that needs them gets them.
std::string TextCell(std::string_view text) {
  const bool negative_number =
      text.size() > 1 && text[0] == '-' &&
      text.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  const bool plain = text.find_first_of(",;|\t\"#\r\n") == std::string::npos &&
                     !text.starts_with(' ') && !text.ends_with(' ') &&
                     !trace::NeedsApostrophe(text);
  return plain || negative_number ? std::string(text) : trace::CsvText(text);
}

class BufferReader {
 public:
  explicit BufferReader(CsvReader& csv) : csv_(csv) {}

  void Read(PackTable& table) {
    for (const std::string& column : csv_.header()) {
      table.header += TextCell(column) + ",";
    }
    if (offset_ == CsvReader::kAbsent) table.header += "offset,";
    table.header.pop_back();
    const std::array numbers{lower_, upper_, size_, alignment_, offset_};
    csv_.TellRowsBy(size_, std::ranges::count(numbers, 0) == 0);
    while (csv_.Next()) {
      table.problem.buffers.push_back(ReadBuffer());
      table.rows.push_back(EchoRow());
    }
    if (const auto warning = csv_.warning()) table.warnings.push_back(*warning);
  }

 private:
  PlanBuffer ReadBuffer() {
    const std::string_view id = csv_.Cell(id_);
    if (id.empty()) csv_.FailCell(id_, "");
    const auto [earlier, is_new] = lines_.emplace(id, csv_.line());
    if (!is_new) {
      csv_.FailCell(id_, fmt::format("a duplicate of the one on line {}",
                                     earlier->second));
    }
    const std::int64_t lower = csv_.Signed(lower_);
    const std::int64_t last = csv_.Signed(upper_) - (inclusive_ ? 0 : 1);
    if (last < lower) {
      csv_.FailCell(upper_, fmt::format("but must be {} {}, which is {}",
                                        inclusive_ ? "at least" : "above",
                                        csv_.header()[lower_], lower));
    }
    PlanBuffer buffer{csv_.Unsigned(size_), Lifetime{lower, last},
                      csv_.Unsigned(alignment_, 1)};
    if (buffer.alignment == 0) {
      csv_.FailCell(alignment_, "but must be positive; 1 means none");
    }
    if (!csv_.Cell(offset_).empty()) buffer.offset = csv_.Unsigned(offset_);
    CheckNotTotal(id, buffer.bytes);
    buffer.name = trace::Printable(id);
    return buffer;
  }

  // A spreadsheet's row of sums would pass for one more buffer.
  void CheckNotTotal(std::string_view id, std::uint64_t bytes) {
    const bool named =
        trace::EqualsFolded(id, "total") || trace::EqualsFolded(id, "sum");
    if (named && lines_.size() > 2 && bytes == sum_) {
      csv_.FailCell(id_,
                    "and its size is the sum of those above; delete the row, "
                    "or rename it if it is a buffer");
    }
    sum_ += bytes;
  }

  // Numbers are written as they were understood, and all else as it was.
  std::string Echo(int column) const {
    if (csv_.Cell(column).empty()) return "";
    if (column == lower_ || column == upper_) {
      return std::to_string(csv_.Signed(column));
    }
    if (column == size_ || column == alignment_) {
      return std::to_string(csv_.Unsigned(column));
    }
    return TextCell(csv_.Text(column));
  }

  PackTable::Row EchoRow() const {
    PackTable::Row row;
    for (int column = 0; column < std::ssize(csv_.header()); ++column) {
      if (offset_ == CsvReader::kAbsent || column < offset_) {
        row.before += Echo(column) + ",";
      } else if (column > offset_) {
        row.after.append(",").append(Echo(column));
      }
    }
    return row;
  }

  CsvReader& csv_;
  const int id_ = csv_.Require({"id", "buffer", "buffer_id"});
  const int lower_ = csv_.Require({"lower", "start", "begin"});
  const int upper_ = csv_.Require({"upper", "end"});
  const bool inclusive_ = csv_.Find({"upper"}) == CsvReader::kAbsent;
  const int size_ = csv_.Require({"size"});
  const int alignment_ = csv_.Find({"alignment"});
  const int offset_ = csv_.Find({"offset"});
  std::unordered_map<std::string, std::uint64_t> lines_;  // By id.
  std::uint64_t sum_ = 0;
};

// Only blocks of one device and kind can share memory: the fullest is taken.
std::size_t ChoosePool(const trace::Trace& trace, PackTable& table) {
  const auto pool = std::ranges::max_element(
      trace.pools, {}, &trace::TracePool::peak_live_bytes);
  if (trace.pools.size() > 1) {
    table.warnings.push_back(fmt::format(
        "Only the {} memory of device {} is packed; --device picks another "
        "device.",
        Name(pool->kind), pool->device));
  }
  return pool - trace.pools.begin();
}

// A step is an event. A block that is never freed lives to the end.
void ReadAllocations(const trace::Trace& trace, PackTable& table) {
  table.warnings = trace.warnings;
  const std::size_t pool = ChoosePool(trace, table);
  std::vector<PlanBuffer>& buffers = table.problem.buffers;
  std::vector<Lifetime> lifetimes;
  std::vector<std::size_t> buffer_in_slot(trace.slots);
  std::vector<std::uint32_t> tags;
  bool aligned = false;
  std::optional<std::uint32_t> stream;
  bool several_streams = false;
  for (std::int64_t step = 0; step < std::ssize(trace.events); ++step) {
    const trace::Event& event = trace.events[step];
    if (event.pool != pool) continue;
    several_streams |= stream.value_or(event.stream) != event.stream;
    stream = event.stream;
    if (event.op == trace::Op::kFree) {
      lifetimes[buffer_in_slot[event.slot]].last = step - 1;
    } else if (event.op == trace::Op::kAlloc) {
      buffer_in_slot[event.slot] = buffers.size();
      lifetimes.push_back({step, std::ssize(trace.events) - 1});
      buffers.push_back({.bytes = event.live_bytes(),
                         .alignment = std::size_t{1} << event.alignment_log2});
      tags.push_back(event.tag);
      aligned |= event.alignment_log2 != 0;
    }
  }
  if (several_streams) {
    table.warnings.emplace_back(
        "The trace has several streams, and the plan holds only if their work "
        "runs in the order of the calls.");
  }

  const bool tagged = trace.tags.size() > 1;
  table.header = fmt::format("id,lower,upper,size,{}{}offset",
                             aligned ? "alignment," : "", tagged ? "tag," : "");
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    buffers[i].lifetime = lifetimes[i];
    std::string cells = fmt::format("{},{},{},{},", i, lifetimes[i].first,
                                    lifetimes[i].last + 1, buffers[i].bytes);
    if (aligned) cells += fmt::format("{},", buffers[i].alignment);
    if (tagged) cells += TextCell(trace.tags[tags[i]]) + ",";
    table.rows.push_back({std::move(cells), ""});
  }
}

// Such a table may well have a column named op, and an RMM log has a size.
bool ListsBuffers(trace::Input& input) {
  if (!trace::MayBeTable(input)) return false;
  bool lists = false;
  input.Mark();
  try {
    const CsvReader csv(input, {"size", "lower", "upper", "op", "bytes"});
    const auto has = [&](CsvReader::Names names) {
      return csv.Find(names) != CsvReader::kAbsent;
    };
    lists = has({"lower", "start", "begin", "upper", "end"}) ||
            (has({"size"}) && !has({"op", "pointer"}));
  } catch (const InvalidArgument&) {  // The trace reader says what is wrong.
  }
  input.Rewind();
  return lists;
}

}  // namespace

PackTable ReadPackTable(const std::string& path,
                        const trace::LoadOptions& options) {
  trace::Input input(path, options.max_bytes);
  PackTable table;
  table.name = input.name();
  if (ListsBuffers(input)) {
    if (options.device)
      input.Fail("--device is for traces, and this is not one");
    CsvReader csv(input, {"size", "lower", "upper", "op", "bytes"});
    BufferReader(csv).Read(table);
  } else {
    ReadAllocations(trace::LoadTrace(input, options), table);
  }
  return table;
}

void WritePackTable(const PackTable& table,
                    const std::vector<std::size_t>& offsets,
                    trace::OutputFile& out) {
  out.Write(table.header + "\n");
  for (std::size_t i = 0; i < table.rows.size(); ++i) {
    const auto& [before, after] = table.rows[i];
    out.Write(fmt::format("{}{}{}\n", before, offsets[i], after));
  }
}

}  // namespace cucache::cli
