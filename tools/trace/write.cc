#include "trace/write.h"

#include <map>

#include "base/trace_rows.h"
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
  std::string text = Comment("cucache trace, format 2, converted from " +
                             trace.name + " (" + trace.format + ")");
  for (const std::string& comment : trace.comments) text += Comment(comment);
  for (const std::string& warning : trace.warnings) text += Comment(warning);
  return text;
}

class TraceWriter {
 public:
  TraceWriter(const Trace& trace, OutputFile& out) : trace_(trace), out_(out) {
    for (std::size_t pool = 0; pool < trace.pools.size(); ++pool) {
      for (const TracePool::Reserved& change : trace.pools[pool].reserved) {
        held_.emplace(change.event, Amount(pool, change.bytes));
      }
    }
  }

  void Write() {
    out_.Write(Preamble(trace_) + detail::HeaderRow(has_stacks_));
    WriteProgram(trace_.program);
    for (std::size_t id = 1; id < trace_.stacks.size(); ++id) {
      const StackNode& node = trace_.stacks[id];
      out_.Write(detail::FrameRow(id, trace_.frames[node.frame], node.caller));
    }
    for (std::size_t pool = 0; pool < trace_.pools.size(); ++pool) {
      WritePool(pool);
    }
    // An older block's id is one more than its slot.
    for (const Event& block : trace_.older)
      WriteRequest("older", ++last_id_, block);
    std::vector<std::uint64_t> ids(trace_.slots);
    for (std::size_t i = 0; i < trace_.events.size(); ++i) {
      WriteAsides(i);
      const Event& event = trace_.events[i];
      if (event.op == Op::kAlloc) {
        WriteRequest("alloc", ids[event.slot] = ++last_id_, event);
      } else if (event.has_block()) {
        WriteFreeOrUse(ids[event.slot], event);
      } else {
        WriteOther(event);
      }
    }
    WriteAsides(trace_.events.size());
  }

 private:
  static Event Amount(std::uint8_t pool, std::uint64_t bytes) {
    return {.bytes = bytes, .pool = pool};
  }

  static detail::RowStream StreamOf(const Event& event) {
    using Form = detail::RowStream::Form;
    if (event.stream == kSynchronous) return {Form::kSynchronous};
    if (event.stream == kDeferred) return {Form::kDeferred};
    if (event.stream == kLegacy) return {Form::kLegacy};
    return {event.raw ? Form::kRaw : Form::kStream, event.stream};
  }

  void WriteProgram(const Program& program) {
    const auto write = [&](std::string_view op, std::string_view text) {
      out_.Write(detail::TextRow(op, text, has_stacks_));
    };
    write("about",
          Program::kAllocatorNames[static_cast<int>(program.allocator)]);
    if (program.lacks_start) write("about", "lacks-start");
    if (program.lacks_end) write("about", "lacks-end");
    for (const Program::Setting& setting : program.settings) {
      write(setting.in_code ? "set" : "option",
            setting.name + "=" + setting.value);
    }
  }

  void WritePool(std::uint8_t pool) {
    if (const std::uint64_t bytes = trace_.pools[pool].device_bytes) {
      WriteRequest("device", 0, Amount(pool, bytes));
    }
    for (const Span& span : trace_.pools[pool].layout) {
      if (span.starts_segment) {
        out_.Write(detail::TextRow("segment", "", has_stacks_));
      }
      WriteRequest(span.state == Span::State::kLive ? "live" : "unused",
                   span.address,
                   {.bytes = span.bytes, .tag = span.tag, .pool = pool});
    }
  }

  void WriteOther(const Event& event) {
    detail::RowHead head{kOpNames[static_cast<int>(event.op)]};
    if (event.op >= Op::kCapture) head.id = event.bytes;
    if (event.op == Op::kLimit || event.op == Op::kTrim)
      head.bytes = event.bytes;
    head.rows = event.rows;
    detail::RowTail tail{StreamOf(event), event.thread};
    if (event.pool != kEveryPool) tail.device = trace_.pools[event.pool].device;
    WriteRow(head, tail);
  }

  void WriteAsides(std::size_t before) {
    if (tick_ != trace_.ticks.end() && tick_->event == before) {
      WriteRow({"time", tick_++->microseconds}, {});
    }
    for (; aside_ != trace_.asides.end() && aside_->before == before;
         ++aside_) {
      const Event& event = aside_->event;
      if (event.op == Op::kFree) {
        WriteFreeOrUse(event.slot + 1, event);
        continue;
      }
      const Failure& failure = trace_.failures[event.slot];
      WriteRequest("held", 0, Amount(event.pool, failure.held_bytes));
      WriteRequest("capacity", 0, Amount(event.pool, failure.capacity_bytes));
      WriteRequest("fail", 0, event);
    }
    while (!held_.empty() && held_.begin()->first == before) {
      WriteRequest("held", 0, held_.extract(held_.begin()).mapped());
    }
  }

  void WriteFreeOrUse(std::uint64_t id, const Event& event) {
    WriteRow({kOpNames[static_cast<int>(event.op)], id},
             {StreamOf(event), event.thread});
  }

  void WriteRequest(std::string_view op, std::uint64_t id, const Event& event) {
    const TracePool& pool = trace_.pools[event.pool];
    WriteRow({op, id, event.bytes, event.rows},
             {StreamOf(event), event.thread, pool.device, pool.kind,
              trace_.tags[event.tag], event.alignment(),
              has_stacks_ ? trace_.tag_stacks[event.tag] : 0});
  }

  void WriteRow(const detail::RowHead& head, const detail::RowTail& tail) {
    std::array<char, detail::RowHead::kLongest> text{};
    out_.Write(std::string(text.data(), head.Put(text.data())) +
               tail.Text(has_stacks_));
  }

  const Trace& trace_;
  OutputFile& out_;
  const bool has_stacks_ = trace_.stacks.size() > 1;
  std::uint64_t last_id_ = 0;
  // What is still to be written between the events.
  std::vector<Aside>::const_iterator aside_ = trace_.asides.begin();
  std::vector<Tick>::const_iterator tick_ = trace_.ticks.begin();
  std::multimap<std::size_t, Event> held_;
};

}  // namespace

void WriteTrace(const Trace& trace, OutputFile& out) {
  TraceWriter(trace, out).Write();
}

}  // namespace cucache::trace
