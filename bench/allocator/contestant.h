// An allocator as the benchmarks see it. A peer's module needs only this file.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/workloads/workload.h"

namespace bench {

// What a program knows before it starts.
struct Setting {
  std::span<const cudaStream_t> streams;  // They outlive the contestant.
  std::size_t peak_live_bytes = 0;
};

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
// `Allocator` is made from a Setting, has Malloc(bytes, stream) and
// Free(pointer, bytes, stream), and names the exception Exhausted. It may have
// MallocPitch(row_bytes, rows, stream), and Name(cudaStream_t) if it takes its
// streams as another type.
template <typename Allocator>
class Loops final : public Contestant {
 public:
  template <typename... Arguments>
  explicit Loops(const Setting& setting, Arguments&&... arguments)
      : allocator_(setting, std::forward<Arguments>(arguments)...) {
    for (const cudaStream_t stream : setting.streams) {
      streams_.push_back(Name(allocator_, stream));
    }
  }

  std::size_t Replay(std::span<const Op> ops, void** slots) override {
    const Stream* const streams = streams_.data();
    auto op = ops.begin();
    try {
      for (; op != ops.end(); ++op) {
        if (op->rows == 0) {
          allocator_.Free(slots[op->slot], op->bytes, streams[op->stream]);
        } else {
          slots[op->slot] = Allocate(*op, streams[op->stream]);
        }
      }
    } catch (const typename Allocator::Exhausted&) {
      return op - ops.begin();
    }
    return ops.size();
  }

  void Pairs(std::size_t bytes, std::size_t count) override {
    const Stream stream = streams_[0];
    while (count-- > 0) {
      allocator_.Free(allocator_.Malloc(bytes, stream), bytes, stream);
    }
  }

  Allocator& allocator() { return allocator_; }

 private:
  static auto Name(Allocator& allocator, cudaStream_t stream) {
    if constexpr (requires { &Allocator::Name; }) {
      return allocator.Name(stream);
    } else {
      return stream;
    }
  }
  using Stream = decltype(Name(std::declval<Allocator&>(), nullptr));

  void* Allocate(const Op& op, const Stream& stream) {
    if constexpr (requires { &Allocator::MallocPitch; }) {
      if (op.rows > 1) {
        return allocator_.MallocPitch(op.row_bytes, op.rows, stream);
      }
    }
    return allocator_.Malloc(op.bytes, stream);
  }

  Allocator allocator_;
  std::vector<Stream> streams_;
};

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Contestant>(const Setting&)> make;
};

template <typename Allocator, typename... Arguments>
Entry Enter(std::string name, Arguments... arguments) {
  return {std::move(name), [=](const Setting& setting) {
            return std::make_unique<Loops<Allocator>>(setting, arguments...);
          }};
}

}  // namespace bench

// What a peer's module defines.
extern "C" [[gnu::visibility("default")]] void cucache_bench_enter(
    std::vector<bench::Entry>& entries);
