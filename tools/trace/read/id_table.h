#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace cucache::trace {

// Maps the ids of live blocks to their slots. Loading does little else, and
// unlike std::unordered_map this makes no heap allocation for each block.
class IdTable {
 public:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};

  std::uint32_t Find(std::uint64_t id) const {
    return entries_[Probe(id)].value;
  }

  // `id` must be absent.
  void Insert(std::uint64_t id, std::uint32_t value) {
    if (++size_ * 4 > entries_.size() * 3) Grow();
    entries_[Probe(id)] = {id, value};
  }

  // `id` must be present. Later entries move back, so no tombstone is left.
  void Erase(std::uint64_t id) {
    std::size_t hole = Probe(id);
    for (std::size_t i = Wrap(hole + 1); entries_[i].value != kNone;
         i = Wrap(i + 1)) {
      if (Wrap(i - Home(entries_[i].id)) >= Wrap(i - hole)) {
        entries_[std::exchange(hole, i)] = entries_[i];
      }
    }
    entries_[hole] = {};
    --size_;
  }

 private:
  struct Entry {
    std::uint64_t id = 0;
    std::uint32_t value = kNone;
  };

  std::size_t Wrap(std::size_t i) const { return i & (entries_.size() - 1); }

  std::size_t Home(std::uint64_t id) const {
    constexpr std::uint64_t kGolden = 0x9E3779B97F4A7C15;
    id = (id ^ seed_) * kGolden;
    return Wrap((id ^ id >> 32) * kGolden >> 32);
  }

  std::size_t Probe(std::uint64_t id) const {
    std::size_t i = Home(id);
    while (entries_[i].value != kNone && entries_[i].id != id) i = Wrap(i + 1);
    return i;
  }

  void Grow() {
    const std::vector<Entry> old =
        std::exchange(entries_, std::vector<Entry>(entries_.size() * 2));
    for (const Entry& entry : old) {
      if (entry.value != kNone) entries_[Probe(entry.id)] = entry;
    }
  }

  // Random, so that no file can make its ids collide.
  static std::uint64_t Seed() {
    static const std::uint64_t seed = std::random_device()();
    return seed;
  }

  std::uint64_t seed_ = Seed();
  std::vector<Entry> entries_ = std::vector<Entry>(16);
  std::size_t size_ = 0;
};

}  // namespace cucache::trace
