// The log of RMM's logging_resource_adaptor:
//   Thread,Time,Action,Pointer,Size,Stream
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

std::uint64_t ReadPointer(const CsvReader& table, int column) {
  return EqualsFolded(table.Cell(column), "(nil)") ? 0 : table.Unsigned(column);
}

// Of "10:15:01.000100". Times are only drawn, so any other text is no error.
std::optional<std::uint64_t> Microseconds(std::string_view time) {
  constexpr std::string_view kShape = "00:00:00.000000";
  if (time.size() != kShape.size() || time[2] != ':') return std::nullopt;
  const auto number = [&](std::size_t at) {
    std::uint64_t value = 0;
    std::from_chars(time.data() + at, time.end(), value);
    return value;
  };
  return ((number(0) * 60 + number(3)) * 60 + number(6)) * 1'000'000 +
         number(9);
}

}  // namespace

void ReadRmmLog(CsvReader& table, TraceBuilder& builder) {
  builder.trace().format = "RMM log";
  builder.trace().program.allocator = Program::Allocator::kRmm;
  const int time = table.Find({"time"});
  const int action = table.Require({"action"});
  const int pointer = table.Require({"pointer"});
  const int size = table.Require({"size"});
  const int stream = table.Find({"stream"});
  const int thread = table.Find({"thread"});
  table.TellRowsBy(
      size, std::ranges::count(
                std::array{action, pointer, size, stream, thread}, 0) == 0);
  while (table.Next()) {
    // Streams come last, so a shorter row at the very end was cut off.
    if (table.ending() != CsvReader::Ending::kNewline &&
        table.Cell(std::max({action, pointer, size, stream})).empty()) {
      return builder.NoteCutLine(table.line());
    }
    if (const auto now = Microseconds(table.Cell(time))) builder.SetTime(*now);
    const std::string_view verb = table.Cell(action);
    if (EqualsFolded(verb, "allocate failure")) {
      Call failed;
      failed.bytes = table.Unsigned(size);
      builder.Fail(failed);
      continue;
    }
    const bool allocates = EqualsFolded(verb, "allocate");
    if (!allocates && !EqualsFolded(verb, "free")) {
      table.FailCell(action, "but must be allocate, free or allocate failure");
    }
    Call call;
    call.id = ReadPointer(table, pointer);
    if (call.id == 0) continue;  // What a request for no bytes returns.
    call.thread = table.Unsigned(thread, 0);
    if (!table.Cell(stream).empty()) call.stream = ReadPointer(table, stream);
    // 1 and 2 are cudaStreamLegacy and cudaStreamPerThread, unless the log
    // numbers its streams in decimal.
    if (call.stream <= 2 && table.Cell(stream).size() > 2) call.stream = 0;
    if (allocates) {
      call.bytes = table.Unsigned(size);
      builder.AllocLeniently(call);
    } else {
      call.bytes = table.Unsigned(size, 0);
      builder.FreeLeniently(call);
    }
  }
}

}  // namespace cucache::trace
