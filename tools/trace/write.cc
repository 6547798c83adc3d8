#include "trace/write.h"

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

struct OptionalColumns {
  explicit OptionalColumns(const Trace& trace)
      : thread(trace.threads > 1), tag(trace.tags.size() > 1) {
    for (const TracePool& pool : trace.pools) {
      device |= pool.device != 0;
      kind |= pool.kind != MemoryKind::kDevice;
    }
    for (const Event& event : trace.events) {
      alignment |= event.alignment_log2 != 0;
    }
  }

  bool thread;
  bool device = false;
  bool kind = false;
  bool tag;
  bool alignment = false;
};

}  // namespace

void WriteTrace(const Trace& trace, OutputFile& out) {
  const OptionalColumns has(trace);
  std::string text = Preamble(trace) + "op,id,bytes,rows,stream";
  if (has.thread) text += ",thread";
  if (has.device) text += ",device";
  if (has.kind) text += ",kind";
  if (has.tag) text += ",tag";
  if (has.alignment) text += ",alignment";
  text += '\n';

  const auto cell = [&](bool filled, std::string_view value) {
    text += ',';
    if (filled) text += value;
  };
  const auto number = [&](bool filled, std::uint64_t value) {
    cell(filled, std::to_string(value));
  };
  std::vector<std::string> tags(trace.tags.size());
  std::transform(trace.tags.begin(), trace.tags.end(), tags.begin(), CsvText);
  std::vector<std::uint32_t> ids(trace.slots);
  std::uint32_t last_id = 0;
  for (const Event& event : trace.events) {
    const TracePool& pool = trace.pools[event.pool];
    const bool alloc = event.op == Op::kAlloc;
    if (alloc) ids[event.slot] = ++last_id;
    text += kOpNames[static_cast<int>(event.op)];
    number(true, ids[event.slot]);
    number(alloc, event.bytes);
    number(alloc && event.rows > 1, event.rows);
    cell(true,
         event.stream == kSynchronous ? "sync" : std::to_string(event.stream));
    if (has.thread) number(true, event.thread);
    if (has.device) number(alloc, pool.device);
    if (has.kind) cell(alloc, Name(pool.kind));
    if (has.tag) cell(alloc && event.tag != 0, tags[event.tag]);
    if (has.alignment) {
      number(alloc && event.alignment_log2 != 0, event.alignment());
    }
    text += '\n';
    if (text.size() >= 1 << 16) {
      out.Write(text);
      text.clear();
    }
  }
  out.Write(text);
}

}  // namespace cucache::trace
