#pragma once

#include <cstdint>
#include <memory_resource>
#include <random>
#include <unordered_map>

namespace cucache::trace {

// Maps a file's own numbers, such as the ids of live blocks, to small indices.
class IdTable {
 public:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};

  std::uint32_t Find(std::uint64_t id) const {
    const auto found = map_.find(id ^ seed_);
    return found != map_.end() ? found->second : kNone;
  }
  void Insert(std::uint64_t id, std::uint32_t index) {
    map_.emplace(id ^ seed_, index);
  }
  void Erase(std::uint64_t id) { map_.erase(id ^ seed_); }

 private:
  // Random, so that no file can be written to make its ids collide.
  static inline const std::uint64_t seed_ =
      std::mt19937_64(std::random_device()())();

  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::unordered_map<std::uint64_t, std::uint32_t> map_{&nodes_};
};

}  // namespace cucache::trace
