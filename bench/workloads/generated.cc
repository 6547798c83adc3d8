#include "bench/workloads/generated.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "bench/workloads/dice.h"
#include "cucache/driver.h"

namespace bench {
namespace {

// Writes down the calls of a program.
class Script {
 public:
  using Block = Op;

  explicit Script(const Recipe& chosen) : recipe(chosen), dice(chosen.seed) {}

  Block Take(std::size_t bytes) {
    if (spare_slots_.empty()) spare_slots_.push_back(workload.slots++);
    const Block block = {
        .bytes = bytes,
        .row_bytes = bytes,
        .rows = 1,
        .slot = spare_slots_.back(),
        .stream = static_cast<std::uint32_t>(streams_.Below(workload.streams))};
    spare_slots_.pop_back();
    live_ += bytes;
    ++taken_;
    return workload.ops.emplace_back(block);
  }
  void Drop(const Block& block) {
    workload.ops.emplace_back(block).rows = 0;
    spare_slots_.push_back(block.slot);
    live_ -= block.bytes;
  }
  template <typename Item>
  Item RemoveAny(std::vector<Item>& items) {
    std::swap(items[dice.Below(items.size())], items.back());
    Item item = std::move(items.back());
    items.pop_back();
    return item;
  }

  void UseBusyStreams(std::uint32_t count) {
    workload.streams = count;
    workload.lag = {.batch_ops = 32};
  }

  bool Continues() const { return taken_ < recipe.blocks; }
  std::size_t Budget() const { return recipe.capacity * recipe.fullness; }
  bool HasRoom(std::size_t bytes) const { return live_ + bytes <= Budget(); }

  Recipe recipe;
  Dice dice;
  Workload workload;

 private:
  Dice streams_{0};  // Apart, so that the sizes are the same on any number.
  std::vector<std::uint32_t> spare_slots_;
  std::size_t live_ = 0;
  std::size_t taken_ = 0;
};

using Blocks = std::vector<Script::Block>;

void Random(Script& s) {
  Blocks live;
  while (s.Continues()) {
    const std::size_t bytes = s.dice.LogUniform(4096, 512 * kMiB);
    while (!s.HasRoom(bytes) && !live.empty()) s.Drop(s.RemoveAny(live));
    live.push_back(s.Take(bytes));
  }
}

template <std::uint32_t kStreams>
void RandomOnBusyStreams(Script& s) {
  s.UseBusyStreams(kStreams);
  Random(s);
}

void RandomWhenCrowded(Script& s) {
  s.recipe.fullness = 0.85;
  Random(s);
}

void Fifo(Script& s) {
  std::deque<Script::Block> live;
  while (s.Continues()) {
    const std::size_t bytes = s.dice.LogUniform(kMiB, kGiB);
    for (; !s.HasRoom(bytes) && !live.empty(); live.pop_front()) {
      s.Drop(live.front());
    }
    live.push_back(s.Take(bytes));
  }
}

// Half of the memory is in blocks that are seldom replaced.
void Cache(Script& s) {
  struct Half {
    Blocks blocks;
    std::size_t bytes = 0;
  } lasting, passing;
  const auto add_to = [&](Half& half) {
    const std::size_t bytes = s.dice.LogUniform(256 << 10, 512 * kMiB);
    half.bytes += bytes;
    while (half.bytes > s.Budget() / 2 && !half.blocks.empty()) {
      const Script::Block old = s.RemoveAny(half.blocks);
      half.bytes -= old.bytes;
      s.Drop(old);
    }
    half.blocks.push_back(s.Take(bytes));
  };
  while (lasting.bytes < s.Budget() * 0.48) add_to(lasting);
  while (s.Continues()) add_to(s.dice.Below(500) == 0 ? lasting : passing);
}

// Each column is computed through a temporary, and has a mask of valid rows.
void Dataframes(Script& s) {
  constexpr std::array<std::size_t, 8> kWidths = {8, 8, 4, 4, 8, 1, 2, 8};
  constexpr std::size_t kMostRowBytes = 43 + 1 + 8;  // With masks, temporary.
  std::vector<Blocks> tables;
  while (s.Continues()) {
    const std::size_t rows = s.dice.LogUniform(1e5, 1e8);
    while (!s.HasRoom(rows * kMostRowBytes) && !tables.empty()) {
      for (const Script::Block& block : s.RemoveAny(tables)) s.Drop(block);
    }
    Blocks& table = tables.emplace_back();
    for (const std::size_t width : kWidths) {
      const Script::Block temporary = s.Take(rows * 8);
      table.push_back(s.Take(rows * width));
      table.push_back(s.Take(rows / 8));
      s.Drop(temporary);
    }
  }
}

// It stops where cudaMalloc would fill a device that is 2% smaller.
template <typename Size>
void Load(Script& s, Size size) {
  std::size_t plain = 0;
  while (true) {
    const std::size_t bytes = size();
    plain += cucache::DriverFootprint(bytes);
    if (plain > s.recipe.capacity / 1.02) return;
    s.Take(bytes);
  }
}

void LoadEqual(Script& s) {
  const std::size_t bytes =
      s.dice.LogUniform(s.recipe.capacity / 160.0, s.recipe.capacity / 20.0);
  Load(s, [=] { return bytes; });
}

void LoadMixed(Script& s) {
  Load(s,
       [&] { return s.dice.LogUniform(2 * kMiB, s.recipe.capacity / 40.0); });
}

// On 80 GiB: 30 GiB of weights, and three blocks of 6 to 12 GiB at each step,
// between which some of 300 small lasting blocks are replaced.
void Transients(Script& s) {
  const double unit = s.recipe.capacity / 80.0;
  for (int i = 0; i < 240; ++i) s.Take(unit / 8);
  Blocks small;
  for (int step = 0; step < 200; ++step) {
    const std::size_t bytes = s.dice.LogUniform(6 * unit, 12 * unit);
    std::array<Script::Block, 3> large;
    for (Script::Block& block : large) {
      block = s.Take(bytes);
      for (int i = 0; i < 3; ++i) {
        if (small.size() == 300) s.Drop(s.RemoveAny(small));
        small.push_back(s.Take(s.dice.LogUniform(unit / 1024, unit / 42)));
      }
    }
    for (const Script::Block& block : large) s.Drop(block);
  }
}

// A tensor is copied into its successor, and a scratch buffer is freed first.
template <bool kCopied>
void Growing(Script& s) {
  constexpr std::size_t kSteps = 2000;
  const std::size_t row = s.Budget() / 6.0 / kSteps * s.dice.Uniform(0.8, 1);
  Script::Block block = s.Take(row);
  for (std::size_t rows = 2; rows <= kSteps; ++rows) {
    if (!kCopied) s.Drop(block);
    const Script::Block old = std::exchange(block, s.Take(rows * row));
    if (kCopied) s.Drop(old);
  }
}

void Pipeline(Script& s) {
  std::array<Script::Block, 8> batch;
  s.workload.pinned = true;
  s.workload.lag = {.batch_ops = 2 * batch.size(), .batches_in_flight = 2};
  while (s.Continues()) {
    for (auto& block : batch)
      block = s.Take(s.dice.LogUniform(4096, 64 * kMiB));
    for (const Script::Block& block : batch) s.Drop(block);
  }
}

struct Generator {
  const char* name;
  void (*write)(Script&);
};

constexpr Generator kGenerators[] = {{"random", Random},
                                     {"fifo", Fifo},
                                     {"cache", Cache},
                                     {"dataframes", Dataframes},
                                     {"random-crowded", RandomWhenCrowded},
                                     {"streams-2", RandomOnBusyStreams<2>},
                                     {"streams-4", RandomOnBusyStreams<4>},
                                     {"streams-8", RandomOnBusyStreams<8>},
                                     {"loading-equal", LoadEqual},
                                     {"loading-mixed", LoadMixed},
                                     {"transients", Transients},
                                     {"growing-tensor", Growing<true>},
                                     {"growing-scratch", Growing<false>},
                                     {"pipeline", Pipeline}};

}  // namespace

std::vector<std::string> GeneratedNames() {
  std::vector<std::string> names;
  for (const Generator& generator : kGenerators) {
    names.emplace_back(generator.name);
  }
  return names;
}

Workload Generate(const std::string& name, const Recipe& recipe) {
  Script script(recipe);
  if (recipe.busy_streams != 0) script.UseBusyStreams(recipe.busy_streams);
  std::ranges::find(kGenerators, name, &Generator::name)->write(script);
  Workload workload = std::move(script.workload);
  workload.name = name;
  workload.capacity = recipe.capacity;
  workload.peak_live_bytes = PeakLiveBytes(workload);
  return workload;
}

}  // namespace bench
