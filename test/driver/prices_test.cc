// The simulator's accounts of priced time and stalls, and price files.
#include "cucache/prices.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "cucache/error.h"
#include "cucache/simulator.h"
#include "test/driver/common.h"

namespace cucache {
namespace {

// The nanoseconds since the last look.
long Spent(Simulator& sim) {
  const double ns = sim.Costs().priced_ns();
  sim.ResetCounts();
  return std::lround(ns);
}

struct PriceFile {
  explicit PriceFile(const std::string& text) { std::ofstream(path) << text; }
  ~PriceFile() { std::filesystem::remove(path); }

  std::string path = std::filesystem::temp_directory_path() /
                     ("cucache-prices-" + std::to_string(getpid()));
};

std::string WhyPricesFail(const std::string& path) {
  try {
    Prices::Load(path);
  } catch (const InvalidArgument& error) {
    return error.what();
  }
  return "it loaded";
}

TEST_CASE("memory is priced by kind and size", "[simulator]") {
  Simulator sim({.checked = GENERATE(true, false)});
  char* large = NewMemory(sim, 100 * kMiB);
  CHECK(Spent(sim) == 100'000);
  char* small = NewMemory(sim, kMiB - 1);
  CHECK(Spent(sim) == 1'500);
  char* pinned = NewMemory(sim, 2 * kMiB, 0, MemoryKind::kPinned);
  CHECK(Spent(sim) == 580'000);
  void* none = nullptr;
  CHECK(sim.Allocate(0, kDevice, SIZE_MAX, &none) == Status::kOutOfMemory);
  CHECK(Spent(sim) == 0);

  OK(sim.Release(0, kDevice, large));
  OK(sim.Release(0, kDevice, small));
  OK(sim.Release(0, MemoryKind::kPinned, pinned));
  CHECK(sim.Costs().releases == 3);
  CHECK(sim.Costs().other_ns == 0);
  CHECK(Spent(sim) == 110'000 + 2'500 + 145'000);
  CHECK(sim.Costs().stalls() == 0);
}

TEST_CASE("a call over several handles pays for each", "[simulator]") {
  Simulator sim({.checked = GENERATE(true, false)});
  constexpr std::size_t kChunk = 10 * kMiB;
  void* range = nullptr;
  PhysicalHandle handle = 0;
  OK(sim.ReserveAddresses(0, 3 * kChunk, &range));
  OK(sim.CreatePhysical(0, kChunk, &handle));
  for (int i = 0; i < 3; ++i) {
    OK(sim.Map(0, static_cast<char*>(range) + i * kChunk, kChunk, handle));
  }
  CHECK(Spent(sim) == 2'000 + 20'000 + 3 * 1'000);
  OK(sim.GrantAccess(0, range, 3 * kChunk));
  CHECK(Spent(sim) == 3 * 70'400);
  OK(sim.Unmap(0, range, 3 * kChunk));
  CHECK(Spent(sim) == 3 * 36'000);
  OK(sim.ReleasePhysical(0, handle));
  OK(sim.FreeAddresses(0, range, 3 * kChunk));
  CHECK(Spent(sim) == 38'000 + 1'000);
}

TEST_CASE("waits and fences are stalls, and queries are not", "[simulator]") {
  Simulator sim;
  StreamHandle stream = NewStream(sim);
  EventHandle event = NewEvent(sim);
  sim.ResetCounts();
  OK(sim.Launch(0, stream, {}));
  OK(sim.RecordEvent(0, event, stream));
  CHECK(sim.QueryEvent(0, event) == Status::kNotReady);
  CHECK(Spent(sim) == 250 + 120);
  sim.FinishWork();
  OK(sim.QueryEvent(0, event));
  CHECK(sim.Costs().stalls() == 0);
  CHECK(Spent(sim) == 1'100);

  OK(sim.WaitEvent(0, nullptr, event));
  OK(sim.SynchronizeEvent(0, event));
  OK(sim.SynchronizeStream(0, stream));
  OK(sim.SynchronizeDevice(0));
  CHECK(sim.Costs().fences == 1);
  CHECK(sim.Costs().host_waits == 3);
  CHECK(Spent(sim) == 150 + 7'050 + 1'250 + 1'300);
}

TEST_CASE("the scale moves the memory prices alone", "[simulator]") {
  Simulator sim({.prices = Prices().WithMemoryScaled(3)});
  NewMemory(sim, 100 * kMiB);
  OK(sim.SynchronizeDevice(0));
  CHECK(Spent(sim) == 300'000 + 1'300);
  CHECK_THROWS_AS(Prices().WithMemoryScaled(-1), InvalidArgument);
  CHECK_THROWS_AS(Prices().WithMemoryScaled(NAN), InvalidArgument);
}

TEST_CASE("a price file replaces the prices that it names", "[simulator]") {
  const PriceFile file(
      "\xEF\xBB\xBF# A card\r\n\r\ncudaMalloc\t10 0.5  # Fitted.\r\n"
      "cudaFree 4\ncudaEventRecord 2e-1");
  const Prices prices = Prices::Load(file.path);
  CHECK(prices.allocate.For(4 * kMiB) == 12);
  CHECK(prices.release.For(4 * kMiB) == 4);
  CHECK(prices.record_event == 0.2);
  CHECK(prices.wait_event == Prices().wait_event);

  setenv("CUCACHE_SIM_PRICES", file.path.c_str(), 1);
  setenv("CUCACHE_SIM_PRICE_SCALE", "0.5", 1);
  CHECK(Prices::FromEnvironment().allocate.For(4 * kMiB) == 6);
  setenv("CUCACHE_SIM_PRICE_SCALE", "3x", 1);
  CHECK_THROWS_WITH(
      Prices::FromEnvironment(),
      "CUCACHE_SIM_PRICE_SCALE: \"3x\" is not a number from 0 to 1e9");
  unsetenv("CUCACHE_SIM_PRICES");
  unsetenv("CUCACHE_SIM_PRICE_SCALE");
}

TEST_CASE("a bad price file is refused with its cause", "[simulator]") {
  const std::pair<std::string, std::string> cases[] = {
      {"# Nothing\n", " holds no prices"},
      {"\ncudaMaloc 1",
       ", line 2: \"cudaMaloc\" is not a call that has a price"},
      {"other -1", ", line 1: \"-1\" is not a number from 0 to 1e9"},
      {"other nan", ", line 1: \"nan\" is not a number from 0 to 1e9"},
      {"cudaFree 1 0,5", ", line 1: \"0,5\" is not a number from 0 to 1e9"},
      {"other 1 2",
       ", line 1: other takes its microseconds, and no other number"},
      {"cudaFree",
       ", line 1: cudaFree takes its microseconds, then perhaps its "
       "microseconds per MiB"},
      {"other 1\nother 2", ", line 2: other has been given a price already"},
      {std::string(kMiB, '#'), " is too long for a price list"}};
  for (const auto& [text, why] : cases) {
    const PriceFile file(text);
    CHECK(WhyPricesFail(file.path) == file.path + why);
  }
  CHECK(WhyPricesFail("/") == "cannot read /: Is a directory");
  CHECK(WhyPricesFail("/no/such") ==
        "cannot read /no/such: No such file or directory");
}

}  // namespace
}  // namespace cucache
