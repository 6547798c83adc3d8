#include "trace/write.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/text.h"

namespace cucache::trace {
namespace {

// A comment must stay one cell of text in a spreadsheet.
std::string Comment(std::string_view text) {
  const std::string plain = Printable(text);
  std::string line = "# ";
  for (const char c : plain) {
    const std::size_t last = line.find_last_not_of(" \"");
    const bool starts_cell = line[last] == ',' || line[last] == ';';
    if (starts_cell && c != '\'' && NeedsApostrophe({&c, 1})) line += '\'';
    line += c;
  }
  return line + "\n";
}

std::string Preamble(const Trace& trace) {
  std::string text = Comment("cucache trace, format 1, converted from " +
                             trace.name + " (" + trace.format + ")");
  for (const std::string& comment : trace.comments) text += Comment(comment);
  for (const std::string& warning : trace.warnings) text += Comment(warning);
  for (const TracePool& pool : trace.pools) {
    if (pool.peak_reserved_bytes == 0) continue;
    text += Comment("device " + std::to_string(pool.device) +
                    ": its own allocator reserved up to " +
                    std::to_string(pool.peak_reserved_bytes) +
                    " bytes; older blocks (not in this file) took " +
                    std::to_string(pool.older_bytes));
  }
  return text;
}

// A column's default is left out.
std::string Unless(std::uint64_t usual, std::uint64_t value) {
  return value == usual ? "" : std::to_string(value);
}

}  // namespace

void WriteTrace(const Trace& trace, OutputFile& out) {
  out.Write(Preamble(trace) +
            "op,id,bytes,rows,stream,thread,device,kind,tag,alignment\n");
  std::vector<std::string> tags(trace.tags.size());
  std::transform(trace.tags.begin() + 1, trace.tags.end(), tags.begin() + 1,
                 CsvText);
  std::vector<std::uint32_t> ids(trace.slots);
  std::uint32_t last_id = 0;
  for (const Event& event : trace.events) {
    const std::string stream =
        event.stream == kSynchronous ? "sync" : std::to_string(event.stream);
    if (event.op != Op::kAlloc) {
      out.Write(fmt::format("{},{},,,{},{},,,,\n",
                            kOpNames[static_cast<int>(event.op)],
                            ids[event.slot], stream, event.thread));
      continue;
    }
    const TracePool& pool = trace.pools[event.pool];
    ids[event.slot] = ++last_id;
    out.Write(
        fmt::format("alloc,{},{},{},{},{},{},{},{},{}\n", last_id, event.bytes,
                    Unless(1, event.rows), stream, event.thread, pool.device,
                    pool.kind == MemoryKind::kDevice ? "" : Name(pool.kind),
                    tags[event.tag], Unless(0, event.alignment())));
  }
}

}  // namespace cucache::trace
