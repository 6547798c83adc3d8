#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "test/support/catch.h"
#include "test/trace/fuzz_target.h"
#include "trace/read/csv_reader.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

using namespace std::string_literals;

const std::string kFixtures = CUCACHE_SOURCE_DIR "/test/trace/";
const std::string kClean =
    "op,id,bytes,rows,stream\nalloc,1,880,220,0\nalloc,2,6144,,3\nfree,1,,,0\n";

std::string Slurp(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string Replaced(std::string text, char from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos;
       at += to.size()) {
    text.replace(at, 1, to);
  }
  return text;
}

std::string Utf16(const std::string& ascii, bool little) {
  std::string wide;
  for (const char c : ascii) wide += little ? c + "\0"s : "\0"s + c;
  return wide;
}

TEST_CASE("A version 1 file opens whole") {
  const Trace trace = LoadTrace(kFixtures + "version1.csv");
  constexpr auto kAlloc = Op::kAlloc;
  constexpr auto kFree = Op::kFree;
  // Bytes, rows, slot, stream, thread, tag, pool, alignment and op.
  const std::vector<Event> expected{
      {880, 220, 0, 0, 0, 1, 0, 0, kAlloc},
      {6144, 1, 1, 1, 0, 2, 0, 12, kAlloc},
      {100, 1, 2, kSynchronous, 1, 3, 1, 0, kAlloc},
      {6144, 1, 1, 2, 1, 2, 0, 12, Op::kUse},
      {6144, 1, 1, 1, 1, 2, 0, 12, kFree},
      {3000000, 1, 1, 0, 0, 0, 2, 0, kAlloc},
      {100, 1, 2, kSynchronous, 0, 3, 1, 0, kFree},
      {880, 220, 0, 0, 0, 1, 0, 0, kFree}};
  CHECK(trace.events == expected);
  CHECK(trace.tags == std::vector<std::string>{"", "weights",
                                               "say \"hi\",\nthen go", "=1+1"});
  REQUIRE(trace.pools.size() == 3);
  CHECK(trace.pools[1].device == 1);
  CHECK(trace.pools[1].kind == MemoryKind::kPinned);
  CHECK(trace.pools[2].kind == MemoryKind::kManaged);
  CHECK(trace.peak_live_bytes == 1024 * 220 + 6144 + 256 + 3000064);
  CHECK(trace.leftovers.size() == 1);
  CHECK(trace.warnings.empty());

  LoadOptions options;
  options.device = 1;
  CHECK(LoadTrace(kFixtures + "version1.csv", options).events.size() == 3);
  options.device = 5;
  CHECK_THROWS_WITH(LoadTrace(kFixtures + "version1.csv", options),
                    Says("only for devices 0 and 1"));
}

TEST_CASE("A version 2 file opens whole") {
  const Trace trace = LoadTrace(kFixtures + "version2.csv");
  std::vector<std::pair<Op, std::uint32_t>> calls;
  for (const Event& event : trace.events)
    calls.emplace_back(event.op, event.stream);
  using enum Op;
  CHECK(calls == decltype(calls){{kLimit, 0},
                                 {kAlloc, kLegacy},
                                 {kAlloc, kDeferred},
                                 {kFree, kDeferred},
                                 {kWait, 0},
                                 {kOpen, 0},
                                 {kCapture, 1},
                                 {kAlloc, 1},
                                 {kFree, 1},
                                 {kCapture, 1},
                                 {kClose, 0},
                                 {kRelease, 0},
                                 {kTrim, 0}});
  CHECK(trace.events[0].bytes == 1 << 30);
  CHECK(trace.events[7].raw);
  CHECK(trace.tags.at(1) == "a;=b");
  CHECK(trace.pools.at(0).device_bytes == std::uint64_t{24} << 30);
  CHECK(trace.ticks.at(1).event == 4);
  CHECK(trace.ticks.at(1).microseconds == 4000);
  REQUIRE(trace.program.settings.size() == 2);
  CHECK(trace.program.settings[0].value == "mapped");
  CHECK(trace.program.settings[1].in_code);
  CHECK_FALSE(trace.program.lacks_end);
  const std::string text = Slurp(kFixtures + "version2.csv");
  CHECK(LoadBytes(text.substr(0, text.rfind("end"))).program.lacks_end);
}

TEST_CASE("Older blocks and failed requests join the whole program") {
  const Trace trace = LoadTrace(kFixtures + "whole.csv");
  CHECK(trace.events.size() == 3);
  CHECK(trace.peak_live_bytes == 1024 * 220 + 6144);
  CHECK(trace.dropped_frees == 1);
  CHECK(SiteName(trace, trace.events[0].tag) == "weights: Load ← main");

  const Trace whole = WholeProgram(trace).value();
  std::vector<std::int64_t> changes;
  for (const Event& event : whole.events) changes.emplace_back(event.change());
  CHECK(changes == std::vector<std::int64_t>{40960000, 225280, 6144, -40960000,
                                             67108864, -67108864, -225280});
  CHECK(whole.peak_live_bytes == 67108864 + trace.peak_live_bytes);
  REQUIRE(whole.failures.size() == 1);
  CHECK(whole.failures[0].event == 4);
  CHECK(whole.failures[0].held_bytes == 8388608);
  CHECK(whole.failures[0].capacity_bytes == 16777216);
  CHECK_FALSE(WholeProgram(LoadTrace(kFixtures + "version1.csv")));
  // A column of this name was ignored before there were frames.
  CHECK(LoadBytes("op,id,bytes,stack\nalloc,1,8,mine\n").events.size() == 1);
}

TEST_CASE("A recorded trace has its known figures") {
  const Trace trace =
      LoadTrace(CUCACHE_SOURCE_DIR "/bench/traces/kaldi-tdnn-infer.csv.gz");
  CHECK(trace.events.size() == 24280);
  CHECK(trace.peak_live_bytes == 117417728);
  CHECK(IsPlayable(trace));
}

TEST_CASE("Spreadsheets and editors do not change a trace") {
  const std::vector<std::string> variants{
      "\xEF\xBB\xBF" + kClean,
      "\xFF\xFE" + Utf16(Replaced(kClean, ',', "\t"), true),
      "\xFE\xFF" + Utf16(kClean, false),
      Replaced(kClean, '\n', "\r\n"),
      Replaced(kClean, '\n', "\r"),
      Replaced(kClean, '\n', "\n\n ,,,,\n"),
      Replaced(kClean, '\n', ",,\n"),
      Replaced(kClean, ',', " , "),
      Replaced(kClean, ',', "\xC2\xA0,"),
      "sep=;\n" + Replaced(kClean, ',', ";"),
      "\"" + Replaced(Replaced(kClean, ',', "\";\""), '\n', "\"\n\"") + "\"",
      "My trace\n\n" + kClean,
      "# it's 5\" long, op,id\n" + kClean + "# the end",
      "\"# one, two\",,,,\n" + kClean + "\"# three\",\" four\",\"\"\n",
      kClean.substr(0, kClean.size() - 1),
      "S,note,ROWS,Bytes,Id,Op,Stream\n,x,220,880,1,ALLOC\n"s +
          ",,,6144,2,Alloc,3\n,,,,1,Free\n",
      "op,id,bytes,rows,stream\nalloc,0x1,8.80E+02,220.00,0E+00\n"s +
          "alloc,2,\"6,144\",,3\nfree,1"};
  const Trace clean = LoadBytes(kClean);
  for (const std::string& variant : variants) {
    INFO(Printable(variant));
    const Trace trace = LoadBytes(variant);
    CHECK(trace.events == clean.events);
    CHECK(trace.warnings.empty());
  }
}

TEST_CASE("A bad trace is refused with its line and cause") {
  const std::string top = "op,id,bytes,rows,device,kind,alignment\r\n\r\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "the file is empty"},
      {"\n# nothing\n", "no header and no rows"},
      {top, "it has no allocations"},
      {"alloc,1,256\n", ":1: expected a header with the column 'op'"},
      {"op,id\nalloc,1\n", ":1: the header has no column 'bytes'"},
      {"op,id,bytes,ID\n", "two columns named 'id'"},
      {"# cucache trace, format 3\n" + kClean, "is in format 3"},
      {"# cucache trace, format 3\nnew,columns\n", "is in format 3"},
      {"op,id,bytes,tag\nset,,,trace=x.csv\n",
       "no option that a trace may set"},
      {"op,id,bytes,tag\noption,,,source=pool\n", ":2: source: "},
      {"op,id,bytes,tag\nabout,,,jax\n", ":2: tag is 'jax'"},
      {"op,id,bytes,stream\nalloc,1,8,rawx\n", ":2: stream is 'rawx'"},
      {top + "live,512,1024\nlive,1024,8\n", ":4: the span does not follow"},
      {top + "malloc,1,8\n", ":3: op is 'malloc'"},
      {top + "alloc,1\n", ":3: bytes is missing"},
      {top + "alloc,1,12x", ":3: bytes is '12x'"},
      {top + "alloc,1,-8\n", "cannot be negative"},
      {top + "alloc,1,1.5\n", "whole number"},
      {top + "alloc,1,1.000\n", "whole number"},
      {top + "alloc,1,1.2E+11\n", "lost digits"},
      {top + "alloc,1,18446744073709551616\n", "too large"},
      {top + "alloc,1,18446744073709551615\n", ":3: the size is too large"},
      {top + "alloc,1,4294967296,4294967295\n", ":3: the size is too large"},
      {top + "alloc,1,8,,64\n", ":3: device is 64"},
      {top + "alloc,1,8,,,shared\n", ":3: kind is 'shared'"},
      {top + "alloc,1,8,,,,768\n", ":3: alignment is 768"},
      {top + "alloc,1,8,,,,,9\n", ":3: the row has 8 cells"},
      {top + "alloc,1,8\nalloc,1,8\n", ":4: id is '1', which is already live"},
      {top + "alloc,1,8\nfree,1\nfree,1\n", ":5: id is '1', which is not live"},
      {top + "use,1\n", "not live"},
      {top + "older,1,8\nfree,1\nfree,1\n", ":5: id is '1', which is not live"},
      {top + "older,1,8\nolder,1,8\n", ":4: id is '1', which is already live"},
      {top + "frame,1\nframe,1\n", ":4: id is '1', which an earlier frame has"},
      {"op,id,bytes,stack\nframe,1\nalloc,1,8,2\n",
       "the id of no earlier frame"},
      {top + "alloc,1,\"8\nfree,1\n", ":3: a quote is never closed"},
      {top + "alloc,1,\"8\"0\n", ":3: text follows a closing quote"},
      {"op,id,bytes,tag\nalloc,1,8,\"a\nb\"\n\x1b[2J,1\n", ":4: op is '\\x1b["},
      {kClean + kClean, ":5: op is 'op'"},
      {"\xFF\xFEo\0\x00\xDEp\0"s, "marked as UTF-16, but is not at byte 4"},
      {"PK\x03\x04", "zip archive"},
      {"\x7F"
       "ELF\0\0\0"s,
       "binary data"},
      {"Action,Pointer,Size\nresize,0x1,8\n", ":2: Action is 'resize'"},
      {"{\"traceEvents\": [", "JSON is truncated"},
      {"{\"traceEvents\": [{} {}]}", "not valid JSON"},
      {"{\"events\": []}", "no list 'traceEvents'"},
      {"{\"traceEvents\": []}", "profile_memory=True"},
      {std::string(101, '['), "100 nested levels"},
      {"\x80\x04}", "pickle is truncated"},
      {"\x80\x04].", "not a PyTorch memory snapshot"},
      {"\x80\x02"
       "cmath\nsqrt\n.",
       "nothing is run"},
      {"\x80\x04h\x07.", "refers to nothing"},
      {"\x80\x04]r\xFF\xFF\xFF\x7F.", "memo is out of order"},
      {"\x80\x04" + std::string(101, '('), "100 nested levels"},
      {"\x80\x04" + std::string(101, ']') + std::string(100, 'a'),
       "100 nested levels"}};
  for (const auto& [text, cause] : cases) {
    const MemoryFile file(text);
    CHECK_THROWS_WITH(LoadTrace(file.path()), Says(file.path()) && Says(cause));
  }
}

TEST_CASE("Limits are enforced") {
  LoadOptions options;
  options.max_events = 3;
  CHECK(LoadBytes(kClean, options).events.size() == 3);
  options.max_events = 2;
  CHECK_THROWS_WITH(LoadBytes(kClean, options), Says("limit of 2 events"));
  CHECK_THROWS_WITH(
      LoadBytes(kClean + std::string(2 * CsvReader::kMaxLineBytes, 'x')),
      Says(":5: the line is over the limit"));
}

TEST_CASE("A recording that is cut anywhere loses only its last line") {
  const std::string whole = Slurp(kFixtures + "version1.csv");
  const std::vector<Event> events = LoadBytes(whole).events;
  const std::size_t newline_in_tag = whole.find("\nthen go");
  std::size_t lines = 0;
  for (std::size_t size = whole.find("\nalloc,8192") + 1; size < whole.size();
       ++size) {
    const bool at_end = whole[size - 1] == '\n' && size - 1 != newline_in_tag;
    lines += at_end;
    const Trace trace = LoadBytes(whole.substr(0, size));
    REQUIRE(trace.events ==
            std::vector(events.begin(), events.begin() + lines));
    const bool warned = !trace.warnings.empty() &&
                        trace.warnings[0].find("cut off") != std::string::npos;
    REQUIRE(warned != at_end);
  }
}

TEST_CASE("Other files lose a last line only if it stops short") {
  for (const char* tail : {"al", "alloc,3,61", "free,2"}) {
    const Trace trace = LoadBytes(kClean + tail);
    CHECK(trace.events.size() == 3);
    CHECK_THAT(trace.warnings.at(0), Says("line 5, the last, was cut off"));
  }
}

TEST_CASE("Rows that straddle the reader's window are read whole") {
  std::string text = "tag,op,id,bytes\r\n";
  constexpr int kRows = 30000;
  for (int i = 0; i < kRows; ++i) {
    text += "\"#\"\"" + std::to_string(i % 7) + "\",alloc," + std::to_string(i);
    text += ",256\r\n";
  }
  for (const std::string& bytes : {text, "\xFF\xFE" + Utf16(text, true)}) {
    const Trace trace = LoadBytes(bytes);
    CHECK(trace.peak_live_bytes == 256 * kRows);
    CHECK(trace.tags.size() == 8);
  }
  CHECK_THROWS_WITH(LoadBytes(text + "x,y\r\n"), Says(":30002: op is 'y'"));
}

TEST_CASE("Any text survives a CSV cell, and stays text elsewhere") {
  for (const std::string& tag :
       {"=A1"s, "'"s, "'=x"s, " padded "s, "\t\r\n\0\xFF"s, "\"\""s,
        "a;=1;'b;\t=2; \"+3\n@4;"s}) {
    CHECK(LoadBytes("# cucache trace, format 2\nop,id,bytes,tag\nalloc,1,8," +
                    CsvText(tag) + "\n")
              .tags.at(1) == tag);
  }
  CHECK(LoadBytes("op,id,bytes,tag\nalloc,1,8,'tis").tags.at(1) == "'tis");
  CHECK(LoadBytes("\xFF\xFE" + Utf16("op,id,bytes,tag\nalloc,1,8,", true) +
                  "\xE9\0\x3D\xD8\x00\xDE"s)
            .tags.at(1) == "é😀");
  CHECK(CsvText("a;=1+1;b") == "\"a;'=1+1;b\"");
  // Format 1 added no apostrophe there, so this one is the user's.
  CHECK(LoadBytes("op,id,bytes,tag\nalloc,1,8,a;'=b").tags.at(1) == "a;'=b");
  CHECK(CsvText("@x") == "\"'@x\"");
  CHECK(Printable("é\x7F\xC2\x9B\xF4\x90\x80\x80") ==
        R"(é\x7f\x9b\xf4\x90\x80\x80)");
  CHECK(HtmlText("<a b='c'>") == "&#x3c;a b=&#x27;c&#x27;&#x3e;");
  CHECK(Printable("\xED\xA0\x80\xC0\x80") == R"(\xed\xa0\x80\xc0\x80)");
}

TEST_CASE("An RMM log keeps its streams and threads") {
  const Trace trace = LoadTrace(kFixtures + "rmm.csv");
  const Trace twin = LoadBytes(
      "op,id,bytes,stream,thread\nalloc,1,1000,0,1\nalloc,2,4096,5,2\n"
      "free,1,,0,1\nalloc,3,300,5,2\nfree,2,,5,1\n");
  CHECK(trace.events == twin.events);
  CHECK(trace.dropped_frees == 1);
  CHECK_THAT(trace.warnings.at(0), Says("1 request that ran out of memory"));

  const Trace old = LoadBytes(
      "Time,Action,Pointer,Size,Stream\n1:00,allocate,0x10,8,0\n"
      "1:01,allocate,0x10,8,0\n1:02,fr");
  CHECK(old.events.size() == 3);
  CHECK_THAT(old.warnings.at(0), Says("cut off"));
  CHECK_THAT(old.warnings.at(1), Says("added 1 free"));
}

TEST_CASE("Profiler events are paired in order of time") {
  const Trace trace = LoadTrace(kFixtures + "profiler.json");
  const Trace twin = LoadBytes(
      "op,id,bytes,stream,device,alignment\nalloc,1,512,legacy,1,512\n"
      "free,1,,legacy\nalloc,2,2048,legacy,1,512\n");
  CHECK(trace.events == twin.events);
  CHECK(trace.dropped_frees == 1);
  CHECK(trace.pools.at(0).device == 1);
  CHECK(trace.pools.at(0).peak_reserved_bytes == 4194304);
  CHECK(trace.pools.at(0).older_bytes == 1024);
}

TEST_CASE("Real foreign files match their converted twins", "[.real-files]") {
  const char* folder = std::getenv("CUCACHE_REAL_FILES");
  INFO("CUCACHE_REAL_FILES must name a folder: see tools/trace/README.md");
  REQUIRE(folder != nullptr);
  const std::string shared = folder + "/"s;
  const auto load = [&](const std::string& name) {
    Trace trace = LoadTrace(shared + "foreign/" + name);
    const Trace twin = LoadTrace(shared + "public/" +
                                 name.substr(0, name.find('.')) + ".csv.gz");
    for (Event& event : trace.events) {
      event.tag = event.alignment_log2 = 0;
      if (event.stream == kLegacy) event.stream = kDefaultStream;
    }
    CHECK((trace.events == twin.events));
    CHECK(trace.peak_live_bytes == twin.peak_live_bytes);
    return trace;
  };
  Trace trace = load("snap_decomfl_zo_finetune.pickle");
  CHECK(trace.pools[0].peak_reserved_bytes == 1897922560);
  CHECK(trace.pools[0].older_bytes == 0);
  trace = load("snap_cs336_warm_step.pickle");
  CHECK(trace.dropped_frees == 329);
  CHECK(trace.pools[0].peak_reserved_bytes == 23842521088);
  CHECK(trace.pools[0].older_bytes == 15568596996);
  CHECK(trace.older.size() == 1313);
  CHECK(WholeProgram(trace)->peak_live_bytes > std::uint64_t{21} << 30);
  trace = load("prof_hta_ddp_v100.json.gz");
  CHECK(trace.pools[0].device == 1);
  CHECK(trace.pools[0].peak_reserved_bytes == 12782141440);
  CHECK(trace.pools[0].older_bytes == 4096614400);

  CHECK(trace.pools[0].device_bytes == 34089730048);
  trace = LoadTrace(shared + "foreign/snap_old_layout_one_event.pickle");
  CHECK(trace.program.lacks_start);
  CHECK(trace.pools[0].older_bytes > 0);

  CHECK_THROWS_WITH(load("prof_2021_no_addresses.json.gz"),
                    Says("frees cannot be paired"));
  CHECK_THROWS_WITH(load("prof_cpu_only.json.gz"), Says("only CPU"));
}

TEST_CASE("No row is silently taken for a comment") {
  // Where the first column holds any text, the line is a row.
  for (const char* tag : {"#2", "# 2", "\"#2\"", "\"#2\nb\""}) {
    const Trace trace = LoadBytes(
        "tag,op,id,bytes\na,alloc,1,8\n# a, b \"c\n"s + tag + ",alloc,2,8\n");
    CHECK(trace.events.size() == 2);
    CHECK(trace.warnings.size() == (tag[0] == '#' ? 1 : 0));
  }
  // Elsewhere it was commented out, or a spreadsheet has spoilt its first cell.
  for (const char* text :
       {"op,id,bytes\nalloc,1,8\n#alloc,2,8\n# 2 more\n",
        "id,op,bytes\n1,alloc,8\n#N/A,alloc,8\n",
        "id,op,bytes\n1,alloc,8\n#1,free\n",
        "Thread,Action,Pointer,Size\n1,allocate,0x1,8\n###,free,0x1,8\n"}) {
    const Trace trace = LoadBytes(text);
    CHECK(trace.events.size() == 1);
    CHECK_THAT(trace.warnings.at(0),
               Says("line 3 starts with #") && Says("(1 such line in all)"));
  }
}

TEST_CASE("Mutated files load or are refused") {
  const std::string seed = Slurp(
      kFixtures + GENERATE("version1.csv", "whole.csv", "version2.csv",
                           "rmm.csv", "snapshot.pickle", "profiler.json"));
  REQUIRE(LoadOrRefuse(seed));
  std::mt19937 random(7);
  constexpr int kRuns = 1500;
  int loaded = 0;
  for (int run = 0; run < kRuns; ++run) {
    std::string bytes = seed;
    for (auto edits = 1 + random() % 3; edits > 0; --edits) {
      const std::size_t at = random() % bytes.size();
      const std::size_t from = random() % seed.size();
      const std::size_t removed = random() % 4;
      const std::string added =
          random() % 2 == 0 ? seed.substr(from, random() % 12)
                            : std::string(1, static_cast<char>(random()));
      bytes.replace(at, removed, added);
    }
    loaded += LoadOrRefuse(bytes);
  }
  CHECK(loaded > 0);
  CHECK(loaded < kRuns);
}

}  // namespace
}  // namespace cucache::trace
