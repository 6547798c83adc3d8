// Runs a manager through a seeded random conflict graph, writing to real bytes
// of a simulated device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "bench/packer/problems.h"
#include "cucache/simulator.h"
#include "cucache/virtual_manager.h"

namespace cucache::test {

inline CuAllocatorOptions OptionsFor(std::shared_ptr<Simulator> simulator) {
  CuAllocatorOptions options;
  options.driver = std::move(simulator);
  return options;
}

class ConflictTrial {
 public:
  ConflictTrial(PackStrategy strategy, std::uint64_t seed)
      : dice_(seed), manager_(allocator_, stream_, strategy) {}

  // Returns what went wrong, or nothing.
  std::string Run() {
    const int percent = dice_.Between(5, 70);
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 12; ++i) Add(percent, /*declared=*/round == 1);
      manager_.Commit(kBudget);
      CheckWrites("before Pack");
      const std::size_t before = manager_.GetStats().real_blocks.total_bytes;
      manager_.Pack(kBudget);
      if (manager_.GetStats().real_blocks.total_bytes > before) {
        fault_ = "Pack ended with more real bytes";
      }
      CheckWrites("after Pack");
      for (int i = 0; i < 4; ++i) Pick().buffer.Reset();
    }
    nodes_.clear();
    stream_.Synchronize();
    if (!allocator_.LiveBlocks().empty()) return "a real block was not freed";
    return fault_ + simulator_->DescribeViolations();
  }

  std::uint64_t pairs_checked() const { return pairs_checked_; }

 private:
  static constexpr PlanBudget kBudget{2000};

  struct Node {
    VirtualBuffer buffer;
    PlanBuffer asked;
    std::set<std::size_t> conflicts;
  };

  Node& Pick() {
    return nodes_[dice_.Between(0, static_cast<int>(nodes_.size()) - 1)];
  }

  void Add(int percent, bool declared) {
    Node node;
    node.asked.bytes = dice_.Between(1, 1 << dice_.Between(4, 13));
    node.asked.alignment = std::size_t{1} << dice_.Between(6, 11);
    const int first = dice_.Between(0, 9);
    const Lifetime lifetime{first, first + dice_.Between(0, 4)};
    if (declared) node.asked.lifetime = lifetime;
    Dependencies dependencies;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (!nodes_[i].buffer.alive()) continue;
      const bool named = dice_.Between(1, 100) <= percent;
      if (named) dependencies.Add(nodes_[i].buffer);
      if (named || LiveTogether(node.asked, nodes_[i].asked)) {
        node.conflicts.insert(i);
        nodes_[i].conflicts.insert(nodes_.size());
      }
    }
    const std::size_t bytes = node.asked.bytes;
    const std::size_t alignment = node.asked.alignment;
    node.buffer =
        declared ? manager_.Declare(bytes, lifetime, dependencies, alignment)
                 : manager_.Allocate(bytes, dependencies, alignment);
    nodes_.push_back(std::move(node));
  }

  void Fill(const VirtualBuffer& buffer, unsigned char value) {
    simulator_->Check(simulator_->Fill(0, buffer.data(), value, buffer.size(),
                                       stream_.handle()),
                      "fill a buffer");
  }

  // The stream is never waited for, so Pack meets work in flight.
  void Expect(const VirtualBuffer& buffer, char value, const char* when) {
    const char* data = static_cast<const char*>(buffer.data());
    const std::size_t size = buffer.size();
    simulator_->Check(
        simulator_->Launch(
            0, stream_.handle(), {Simulator::Reads(data, size)},
            [this, data, size, value, when] {
              if (std::string(size, value).compare(0, size, data, size) != 0) {
                fault_ = std::string("a write reached a dependency ") + when;
              }
            }),
        "read a buffer");
  }

  void CheckWrites(const char* when) {
    for (const Node& node : nodes_) {
      if (!node.buffer.alive()) continue;
      if (reinterpret_cast<std::uintptr_t>(node.buffer.data()) %
              std::max(node.asked.alignment, kMinAlignment) !=
          0) {
        fault_ = std::string("a buffer is misaligned ") + when;
      }
      Fill(node.buffer, 1);
      for (const std::size_t other : node.conflicts) {
        if (!nodes_[other].buffer.alive()) continue;
        Fill(nodes_[other].buffer, 2);
        ++pairs_checked_;
      }
      Expect(node.buffer, 1, when);
    }
  }

  std::string fault_;
  std::uint64_t pairs_checked_ = 0;
  Dice dice_;
  std::shared_ptr<Simulator> simulator_ = std::make_shared<Simulator>();
  CuMemoryAllocator allocator_{OptionsFor(simulator_)};
  Stream stream_{allocator_};
  VirtualManager manager_;
  std::vector<Node> nodes_;
};

}  // namespace cucache::test
