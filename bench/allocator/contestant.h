// An allocator as the benchmarks see it. A peer's module needs only this file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/workloads/workload.h"

namespace bench {

// It is empty when made, and must have no live block when destroyed.
class Contestant {
 public:
  virtual ~Contestant() = default;

  // Returns how many were done: fewer than all if memory ran out.
  virtual std::size_t Replay(std::span<const Op> ops, void** slots) = 0;
  // Allocates a block and frees it, `count` times.
  virtual void Pairs(std::size_t bytes, std::size_t count) = 0;
};

// The loops that every contestant shares, with its calls inlined in them.
// `Allocator` has Malloc(bytes) and Free(pointer, bytes), names the exception
// Exhausted, and may have MallocPitch(row_bytes, rows).
template <typename Allocator>
class Loops final : public Contestant {
 public:
  template <typename... Arguments>
  explicit Loops(Arguments&&... arguments)
      : allocator_(std::forward<Arguments>(arguments)...) {}

  std::size_t Replay(std::span<const Op> ops, void** slots) override {
    auto op = ops.begin();
    try {
      for (; op != ops.end(); ++op) {
        if (op->rows == 0) {
          allocator_.Free(slots[op->slot], op->bytes);
        } else {
          slots[op->slot] = Allocate(*op);
        }
      }
    } catch (const typename Allocator::Exhausted&) {
      return op - ops.begin();
    }
    return ops.size();
  }

  void Pairs(std::size_t bytes, std::size_t count) override {
    while (count-- > 0) allocator_.Free(allocator_.Malloc(bytes), bytes);
  }

  Allocator& allocator() { return allocator_; }

 private:
  void* Allocate(const Op& op) {
    if constexpr (requires { &Allocator::MallocPitch; }) {
      if (op.rows > 1) return allocator_.MallocPitch(op.row_bytes, op.rows);
    }
    return allocator_.Malloc(op.bytes);
  }

  Allocator allocator_;
};

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Contestant>()> make;
};

template <typename Allocator, typename... Arguments>
Entry Enter(std::string name, Arguments... arguments) {
  return {std::move(name),
          [=] { return std::make_unique<Loops<Allocator>>(arguments...); }};
}

}  // namespace bench

// What a peer's module defines.
extern "C" [[gnu::visibility("default")]] void cucache_bench_enter(
    std::vector<bench::Entry>& entries);
