#include "trace/read/load.h"

#include <array>
#include <cctype>
#include <utility>

#include "cucache/error.h"
#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

bool IsPickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 &&
         start[1] <= 5;
}

bool IsJson(std::string_view start) {
  const auto next = [&] {
    const std::size_t at = start.find_first_not_of(" \t\r\n");
    if (at == std::string_view::npos) return '\0';
    const char c = start[at];
    start.remove_prefix(at + 1);
    return c;
  };
  const char first = next();
  // A table's title may be in brackets too.
  return first == '{' || (first == '[' && std::isalpha(next() & 0x7F) == 0);
}

void RefuseOtherFiles(const Input& input) {
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kPacked{{
      {"PK\x03\x04", "a zip archive (or a workbook, or torch.save's output)"},
      {"\x28\xB5\x2F\xFD", "packed with zstd"},
      {"\xFD"
       "7zXZ",
       "packed with xz"},
      {"BZh", "packed with bzip2"},
      {"\x1F\x8B", "gzipped twice"},
  }};
  const std::string_view start = input.window();
  for (const auto& [magic, what] : kPacked) {
    if (start.starts_with(magic)) {
      input.Fail(std::string("it is ") + what + kFormatsRead);
    }
  }
  if (start.substr(0, 16).find('\0') != std::string_view::npos) {
    input.Fail(std::string("it is binary data") + kFormatsRead);
  }
}

// A file without a header that we know may be anything at all.
CsvReader OpenTable(Input& input) try {
  return CsvReader(input, {"op", "id", "bytes", "action", "pointer"});
} catch (const InvalidArgument& error) {
  throw InvalidArgument(error.what() + std::string(kFormatsRead));
}

void ReadTable(Input& input, TraceBuilder& builder) {
  CheckFormatVersion(input);
  CsvReader table = OpenTable(input);
  const bool rmm = table.Find({"op"}) == CsvReader::kAbsent;
  if (rmm && table.Find({"action"}) == CsvReader::kAbsent) {
    table.Fail(std::string("the header has no column 'op'") + kFormatsRead);
  }
  try {
    (rmm ? ReadRmmLog : ReadNativeCsv)(table, builder);
  } catch (const TraceBuilder::Refusal& refusal) {
    table.Fail(refusal.cause);
  }
  if (const auto warning = table.warning()) {
    builder.trace().warnings.push_back(*warning);
  }
}

}  // namespace

Trace LoadTrace(const std::string& path, const LoadOptions& options) {
  Input input(path, options.max_bytes);
  return LoadTrace(input, options);
}

bool MayBeTable(const Input& input) {
  return !IsPickle(input.window()) && !IsJson(input.window());
}

Trace LoadTrace(Input& input, const LoadOptions& options) {
  TraceBuilder builder(input, options);
  try {
    if (IsPickle(input.window())) {
      ReadSnapshot(input, builder);
    } else if (IsJson(input.window())) {
      ReadProfilerJson(input, builder);
    } else {
      RefuseOtherFiles(input);
      ReadTable(input, builder);
    }
  } catch (const TraceBuilder::Refusal& refusal) {
    input.Fail(refusal.cause);
  }
  return builder.Finish();
}

std::string Contents(const Trace& trace) {
  std::string text =
      trace.format + ", " + Counted(trace.events.size(), "event");
  if (trace.stream_devices.size() > 1) {
    text += ", " + Counted(trace.stream_devices.size() - 1, "stream");
  }
  if (trace.threads > 1) text += ", " + Counted(trace.threads, "thread");
  return text;
}

std::string Describe(const Trace& trace) {
  return trace.name + " (" + Contents(trace) + ")";
}

}  // namespace cucache::trace
