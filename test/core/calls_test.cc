// Bad input, options, tags and the report; and the programs that files_test.py
// runs.
#include <cctype>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

// Sets an option's environment variable while it exists.
class Variable {
 public:
  Variable(const std::string& option, const std::string& value) {
    for (const char c : option) name += static_cast<char>(std::toupper(c));
    setenv(name.c_str(), value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name.c_str()); }

  std::string name = "CUCACHE_";
};

// The message of a call that must fail and change nothing.
template <typename Expected, typename Action>
std::string Refused(const Rig<>& rig, Action action) {
  const std::string before = rig.Report(ReportFormat::kJson);
  std::string message = Thrown<Expected>(action);
  CHECK(rig.Report(ReportFormat::kJson) == before);
  rig->SelfCheck();
  return message;
}

TEST_CASE("size 0 gives null, and null may be freed") {
  Rig rig(On(EachSource()));
  const bool warm = GENERATE(false, true);
  std::size_t pitch = 0;
  if (warm) rig->Free(rig->MallocPitch(1, 2, &pitch));
  const std::uint64_t calls = rig.sim->TotalCalls();
  CHECK(rig->Malloc(0) == nullptr);
  CHECK(rig->MallocPitch(0, 5, &pitch) == nullptr);
  CHECK(rig->MallocPitch(5, 0, &pitch) == nullptr);
  CHECK(pitch == 0);
  rig->Free(nullptr);
  CHECK(rig->FreeNoThrow(nullptr));
  CHECK(rig.sim->TotalCalls() == calls);
}

TEST_CASE("a bad request is refused and changes nothing") {
  Rig rig(On(EachSource()));
  std::size_t pitch = 0;
  // A size that wrapped would find one of these in the cache.
  rig->Free(rig->MallocPitch(1, 2, &pitch));
  rig.Free(rig.Take(1, 256));
  pitch = 7;

  constexpr std::size_t kOne = 1;
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 255, kOne << 47}) {
    CHECK_THAT(Refused<SizeOverflow>(rig, [&] { rig->Malloc(bytes); }),
               Says(std::to_string(bytes) + " bytes: the size overflows"));
  }
  using Shape = std::pair<std::size_t, std::size_t>;
  for (const Shape& shape :
       {Shape{SIZE_MAX, 2}, Shape{2, SIZE_MAX}, Shape{kOne << 32, kOne << 32},
        Shape{512, (kOne << 55) + 2}, Shape{1, kOne << 40}}) {
    const auto call = [&] {
      rig->MallocPitch(shape.first, shape.second, &pitch);
    };
    CHECK_THAT(Refused<SizeOverflow>(rig, call),
               Says(std::to_string(shape.second) + " rows of"));
  }
  CHECK(pitch == 7);
  CHECK_THAT(
      Refused<InvalidArgument>(rig, [&] { rig->MallocPitch(1, 2, nullptr); }),
      Says("`pitch` is null"));

  Request request;
  request.bytes = 256;
  const auto allocate = [&] { rig->Allocate(request); };
  for (const std::size_t alignment : {std::size_t{3}, 3 * KiB, 2 * GiB}) {
    request.alignment = alignment;
    CHECK_THAT(Refused<InvalidArgument>(rig, allocate),
               Says("not a power of two up to 1 GiB"));
  }
  request.alignment = 0;
  request.device = 1;
  CHECK_THAT(Refused<InvalidArgument>(rig, allocate), Says("no device 1"));
  CHECK_THAT(Refused<InvalidArgument>(rig, [&] { rig->SetLimit(GiB, 1); }),
             Says("no device 1"));

  request.device = 0;
  for (const int kind : {-1, kMemoryKinds}) {
    request.kind = static_cast<MemoryKind>(kind);
    const auto ask = [&] { rig->CanAllocate(256, 0, request.kind); };
    CHECK_THAT(Refused<InvalidArgument>(rig, ask), Says("kind"));
    CHECK_THAT(Refused<InvalidArgument>(rig, allocate), Says("kind"));
  }
}

TEST_CASE("a bad pointer is refused and changes nothing") {
  Rig rig(On(EachSource()));
  const auto refusal = [&](void* pointer) {
    return Refused<BadPointer>(rig, [&] { rig->Free(pointer); });
  };
  char* block = static_cast<char*>(rig->Malloc(GENERATE(4 * KiB, 4 * MiB)));
  CHECK_THAT(refusal(block + 1), Says("interior pointer, 1 bytes into"));
  CHECK_THAT(refusal(block + 512), Says("interior pointer, 512 bytes into"));

  int local = 0;
  CHECK_THAT(refusal(&local), Says("foreign pointer"));
  CuMemoryAllocator other(rig->options());
  void* others = other.Malloc(4 * KiB);
  CHECK_THAT(refusal(others), Says("foreign pointer"));
  CHECK(other.FindBlock(others).has_value());

  rig->Free(block);
  CHECK_THAT(refusal(block), Says("already free (a double free"));
  rig->Trim();
  CHECK_THAT(refusal(block), Says("double free"));
  CHECK_FALSE(rig->FreeNoThrow(block));
  CHECK_THAT(rig.errors.text(), Says("cucache: cannot free 0x"));
}

TEST_CASE("ParseBytes reads binary and decimal units") {
  CHECK(ParseBytes("0") == 0);
  CHECK(ParseBytes("4096") == 4096);
  CHECK(ParseBytes(" 12 b ") == 12);
  CHECK(ParseBytes("2KiB") == 2048);
  CHECK(ParseBytes("512 MB") == 512'000'000);
  CHECK(ParseBytes("1.5GiB") == 1536 * MiB);
  CHECK(ParseBytes("8g") == 8 * GiB);
  CHECK(ParseBytes("1tb") == 1'000'000'000'000);
  CHECK(ParseBytes(FormatBytes(1536 * MiB)) == 1536 * MiB);
  for (const std::string text : {"", "GiB", "-1", "-1GiB", "0.5", "1,024", "8x",
                                 "8GiBs", "50%", "0x100", "nan"}) {
    CHECK_THAT(Thrown<InvalidArgument>([&] { ParseBytes(text); }),
               Says("'" + text + "' is not a size"));
  }
  for (const char* text : {"18446744073709551616", "99999999TiB", "inf"}) {
    CHECK_THROWS_WITH(ParseBytes(text), Says("too large"));
  }
}

TEST_CASE("each option is set by its name and by its variable") {
  const auto check = [](const std::string& name, const std::string& text,
                        auto member, const auto& expected) {
    CAPTURE(name);
    CuAllocatorOptions options;
    CHECK(options.*member != expected);
    options.Set(name, text);
    CHECK(options.*member == expected);
    const Variable variable(name, text);
    CHECK(CuAllocatorOptions::FromEnvironment().*member == expected);
  };
  using O = CuAllocatorOptions;
  check("backend", "sim", &O::backend, Backend::kSim);
  check("source", " Mapped ", &O::source, Source::kMapped);
  check("memory_factor", "1.5", &O::memory_factor, 1.5);
  check("delete_factor", "0.25", &O::delete_factor, 0.25);
  check("limit", "8GiB", &O::limit, 8 * GiB);
  check("pinned_limit", "1g", &O::pinned_limit, GiB);
  check("managed_limit", "2g", &O::managed_limit, 2 * GiB);
  check("initial_reservation", "3m", &O::initial_reservation, 3 * MiB);
  check("cache_memory", "OFF", &O::cache_memory, false);
  check("wait_on_free", "yes", &O::wait_on_free, true);
  check("device", "3", &O::device, 3);
  check("report", "A b.json", &O::report, std::string("A b.json"));
  check("trace", "Run.csv", &O::trace, std::string("Run.csv"));
  check("fill_on_allocate", "0xFF", &O::fill_on_allocate, 255);
  check("fill_on_free", "0", &O::fill_on_free, 0);
  check("guard_bytes", "1k", &O::guard_bytes, KiB);
  check("nvtx", "1", &O::nvtx, true);
  check("prefer", "Overlap", &O::prefer, Prefer::kOverlap);
  check("limit", "12.5%", &O::limit_share, 0.125);
  check("long_lived_streams", "on", &O::long_lived_streams, true);
  check("stitch", "0", &O::stitch, false);
  check("stacks", "16", &O::stacks, 16);

  const Variable empty("memory_factor", "");
  CHECK(O::FromEnvironment().memory_factor == O().memory_factor);
}

TEST_CASE("a bad option is refused with its name and the cause") {
  using Case = std::tuple<std::string, std::string, std::string>;
  const std::vector<Case> cases{
      {"backend", "rocm", "not one of cuda, sim"},
      {"source", "pool", "not one of segments, mapped, direct"},
      {"memory_factor", "1,5", "not a number"},
      {"memory_factor", "0.9", "at least 1"},
      {"memory_factor", "nan", "finite"},
      {"memory_factor", "inf", "finite"},
      {"delete_factor", "-0.1", "at least 0"},
      {"delete_factor", "1", "under 1"},
      {"delete_factor", "nan", "under 1"},
      {"limit", "0.8", "not a size"},
      {"pinned_limit", "-1", "not a size"},
      {"managed_limit", "1e30", "too large"},
      {"initial_reservation", "200TiB", "under 128 TiB"},
      {"cache_memory", "maybe", "neither true nor false"},
      {"wait_on_free", "2", "neither true nor false"},
      {"device", "1.5", "not a whole number"},
      {"device", "99999999999", "not a whole number"},
      {"device", "-3", "an index"},
      {"fill_on_allocate", "256", "0 to 255"},
      {"fill_on_free", "-2", "0 to 255"},
      {"guard_bytes", "2MiB", "at most 1 MiB"},
      {"nvtx", "y", "neither true nor false"},
      {"prefer", "speed", "not one of memory, overlap"},
      {"limit", "0%", "above 0%"},
      {"limit", "101%", "at most 100%"},
      {"limit", "nan%", "at most 100%"},
      {"limit", "half%", "not a number"},
      {"limit", "%", "not a number"},
      {"pinned_limit", "50%", "not a size"},
      {"long_lived_streams", "some", "neither true nor false"},
      {"stitch", "2", "neither true nor false"},
      {"stacks", "-1", "0 to 256"},
      {"stacks", "257", "0 to 256"},
  };
  for (const Case& bad : cases) {
    const std::string& name = std::get<0>(bad);
    const std::string& text = std::get<1>(bad);
    CAPTURE(name, text);
    const auto by_name = [&] {
      CuAllocatorOptions options;
      options.Set(name, text);
      const CuMemoryAllocator allocator(options);
    };
    CHECK_THAT(Thrown<InvalidArgument>(by_name),
               Says(name) && Says(std::get<2>(bad)));
    const Variable variable(name, text);
    CHECK_THAT(Thrown<InvalidArgument>([] { const CuMemoryAllocator mine; }),
               Says(variable.name) && Says(std::get<2>(bad)));
  }

  CuAllocatorOptions options;
  CHECK_THROWS_WITH(options.Set("limt", "1"), Says("no option \"limt\""));
  CHECK_THROWS_AS(options.Set("memory-factor", "2x"), InvalidArgument);
  CHECK(options.memory_factor == 1.25);
  options.initial_reservation = 2 * GiB;
  options.limit = GiB;
  CHECK_THROWS_WITH(options.Check(), Says("within the limit of 1.00 GiB"));
  options.limit = 0;
  options.source = Source::kDirect;
  CHECK_THROWS_WITH(options.Check(), Says("0 with source=direct"));
  options = {};
  options.trace = options.report = "same";
  CHECK_THROWS_WITH(options.Check(), Says("another file"));
}

TEST_CASE("SetOptions starts afresh, unless it must refuse") {
  Rig rig(On(Source::kSegments));
  CuAllocatorOptions next = rig->options();
  next.source = Source::kDirect;
  const auto set = [&] { rig->SetOptions(next); };
  void* block = rig->Malloc(1000);
  CHECK_THAT(Refused<InvalidArgument>(rig, set), Says("live blocks"));
  rig->Free(block);
  next.memory_factor = 0;
  CHECK_THAT(Refused<InvalidArgument>(rig, set), Says("memory_factor"));

  next.memory_factor = 2;
  set();
  CHECK(rig.sim->HeldBytes() == 0);
  rig->Malloc(1000);
  CHECK(rig.stats().misses == 1);
  CHECK(rig.sim->HeldBytes() == KiB);
}

TEST_CASE("the innermost tag names a block, on a hit as on a miss") {
  Rig rig(On(EachSource()));
  const auto tag = [&] {
    void* block = rig->Malloc(1000);
    std::string name = rig->LiveBlocks().at(0).tag;
    rig->Free(block);
    return name;
  };
  {
    const TagScope outer("outer");
    CHECK(tag() == "outer");
    for (const char* name : {"inner", ""}) {
      const TagScope inner(name);
      CHECK(tag() == name);
    }
    CHECK(tag() == "outer");
  }
  CHECK(tag().empty());
}

TEST_CASE("the text report gives the accounts, the buckets and the tags") {
  Rig rig(On(Source::kDirect));
  CHECK_THAT(rig.Report(), Says("nothing was allocated"));
  rig.Free(rig.Take(3, KiB));
  rig.Tagged("weights", KiB);
  rig.Tagged("weights", 4 * MiB);
  rig.Tagged("two\nlines\x1b[2J", 2 * MiB);
  const std::uint64_t calls = rig.sim->TotalCalls();
  rig->PrintMemoryUsage();
  CHECK(rig.sim->TotalCalls() == calls);
  CHECK(rig.errors.text() == rig.Report());

  std::string report = rig.Report();
  for (std::size_t at = 0; (at = report.find("  ")) != std::string::npos;) {
    report.erase(at, 1);
  }
  for (const char* line : {
           "(simulated device)",
           "device 0, device memory: source direct, memory_factor 1.25\n",
           "in use 6.00 MiB 6.00 MiB\n",
           "cached 2.00 KiB 3.00 KiB\n",
           "held 6.00 MiB 6.00 MiB\n",
           "largest free block 1.00 KiB\n",
           "9 user calls (6 Malloc, 3 Free) made 5 driver calls, which took",
           "from 1.00 KiB 1 3 0\n",
           "all 1 5 0\n",
           "still live: 3 blocks\n",
           "4.00 MiB in 2 blocks: \"weights\"\n",
           "2.00 MiB in 1 block: \"two\\u000alines\\u001b[2J\"\n",
       }) {
    CHECK_THAT(report, Says(line));
  }
}

TEST_CASE("an allocator of your own reports as it is destroyed") {
  const Stderr errors;
  const Variable backend("backend", "sim");
  const Variable report("report", "stderr");
  CuMemoryAllocator().Malloc(1000);  // The variable is not for this one.
  CHECK(errors.text().empty());
  CuMemoryAllocator(CuAllocatorOptions::FromEnvironment()).Malloc(1000);
  CHECK_THAT(errors.text(), Says("still live: 1 block\n"));
}

// ---- Programs on the process-wide allocator, for files_test.py. ----

// Leaks 1 MiB under the first tag on stdin, 2 MiB under the second, and so on.
TEST_CASE("leak", "[.]") {
  // Freed by a static destructor, and so no leak.
  static const std::unique_ptr<void, void (*)(void*)> late(Malloc(256), Free);
  std::size_t bytes = 0;
  for (std::string name; std::getline(std::cin, name, '|');) {
    const TagScope tag(name);
    REQUIRE(Malloc(bytes += MiB) != nullptr);
  }
}

void Churn() {
  for (std::size_t bytes = 1; bytes <= 2000; ++bytes) Free(Malloc(bytes));
  REQUIRE(GetStats().free_calls == 2000);
}

TEST_CASE("churn", "[.]") { Churn(); }

TEST_CASE("restart", "[.]") {
  Churn();
  DefaultAllocator().SetOptions(CuAllocatorOptions::FromEnvironment());
}

TEST_CASE("crash", "[.]") {
  Churn();
  std::raise(SIGKILL);
}

}  // namespace
}  // namespace cucache::test
