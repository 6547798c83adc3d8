// An allocator on a simulated device of its own.
#pragma once

#include <cstdint>
#include <future>
#include <iostream>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "cucache/allocator.h"
#include "cucache/simulator.h"
#include "test/support/catch.h"
#include "test/support/free_mode.h"

namespace cucache::test {

using Catch::Matchers::Equals;

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;

// Runs the calling test once for each source.
inline Source EachSource() {
  return GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
}

inline Source EachSplittingSource() {
  return GENERATE(Source::kSegments, Source::kMapped);
}

inline CuAllocatorOptions On(Source source) {
  CuAllocatorOptions options;
  options.source = source;
  return options;
}

inline SimulatorOptions DeviceOf(std::size_t capacity) {
  SimulatorOptions options;
  options.capacity = capacity;
  return options;
}

inline std::uintptr_t AddressOf(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline double Ratio(std::size_t bytes, std::size_t to) {
  return static_cast<double>(bytes) / static_cast<double>(to);
}

// The thread has ended on return, so it may use Catch's macros.
template <typename Body>
auto OnAnotherThread(Body body) {
  return std::async(std::launch::async, body).get();
}

// The message of the `Expected` that `action` must throw.
template <typename Expected, typename Action>
std::string Thrown(Action action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return "";
}

// Gives the same numbers with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::size_t Below(std::size_t bound) { return engine_() % bound; }
  // From 1 to 2^bits, with each power of two about as likely as any other.
  std::size_t Size(std::size_t bits) {
    return 1 + Below(std::size_t{2} << Below(bits));
  }
  // Whether to add to `count` items, so that they swell and shrink in waves.
  bool Grows(int step, std::size_t count) {
    return count == 0 || Below(10) < (step / 250 % 2 == 0 ? 7U : 3U);
  }
  template <typename Item>
  Item Draw(std::vector<Item>& items) {
    std::swap(items[Below(items.size())], items.back());
    Item item = items.back();
    items.pop_back();
    return item;
  }

 private:
  std::mt19937_64 engine_;
};

// Collects what is written to std::cerr.
class Stderr {
 public:
  Stderr() : before_(std::cerr.rdbuf(text_.rdbuf())) {}
  Stderr(const Stderr&) = delete;
  Stderr& operator=(const Stderr&) = delete;
  ~Stderr() { std::cerr.rdbuf(before_); }

  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
  std::streambuf* before_;
};

// Ends by checking that the allocator is sound and gives everything back. A
// call with no stream is on the thread's default one, unless a test sets a
// mode.
template <typename Device = Simulator>
class Rig {
 public:
  explicit Rig(CuAllocatorOptions options, const SimulatorOptions& device = {})
      : sim(std::make_shared<Device>(device)) {
    options.driver = sim;
    allocator_ = std::make_unique<CuMemoryAllocator>(options);
  }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    CHECK_NOTHROW(allocator_->SelfCheck());
    allocator_.reset();
    CHECK(sim->LiveAllocations() + sim->LiveEvents() == 0);
    CHECK_THAT(sim->DescribeViolations(), Equals(""));
  }

  CuMemoryAllocator& operator*() const { return *allocator_; }
  CuMemoryAllocator* operator->() const { return allocator_.get(); }
  CuAllocatorStats stats() const { return allocator_->GetStats(); }
  std::string Report(ReportFormat format = ReportFormat::kText) const {
    std::ostringstream out;
    allocator_->PrintMemoryUsage(out, format);
    return out.str();
  }

  std::vector<void*> Take(std::size_t count, std::size_t bytes) {
    std::vector<void*> blocks(count);
    for (void*& block : blocks) block = allocator_->Malloc(bytes);
    return blocks;
  }
  void Free(const std::vector<void*>& blocks) {
    for (void* block : blocks) allocator_->Free(block);
  }
  void* Tagged(const std::string& tag, std::size_t bytes) {
    const TagScope scope(tag);
    return allocator_->Malloc(bytes);
  }

  // Queues a kernel, which stays unfinished, and returns `block`.
  void* Write(void* block, std::size_t bytes, StreamRef stream = {}) {
    StreamHandle handle = stream.handle();
    sim->Launch(0, handle != nullptr ? handle : PerThreadStream(),
                {Simulator::Writes(block, bytes)});
    return block;
  }
  void* TakeAndWrite(std::size_t bytes, StreamRef stream = {}) {
    return Write(allocator_->Malloc(bytes, stream), bytes, stream);
  }
  // Takes a block, leaves work on it and frees it.
  void* Churn(std::size_t bytes, StreamRef stream = {}) {
    void* block = TakeAndWrite(bytes, stream);
    allocator_->Free(block, stream);
    return block;
  }
  std::vector<Stream> NewStreams(std::size_t count) {
    std::vector<Stream> streams;
    streams.reserve(count);
    while (streams.size() < count) streams.emplace_back(*allocator_);
    return streams;
  }
  // The graph of what `body` queues on `stream`.
  template <typename Body>
  Simulator::GraphHandle Capture(const Stream& stream, Body body) {
    REQUIRE(sim->BeginCapture(0, stream.handle()) == Status::kSuccess);
    body();
    Simulator::GraphHandle graph = 0;
    REQUIRE(sim->EndCapture(0, stream.handle(), &graph) == Status::kSuccess);
    return graph;
  }

  const Stderr errors;
  const std::shared_ptr<Device> sim;

 private:
  const InFreeMode mode_{FreeMode::kAsync};
  std::unique_ptr<CuMemoryAllocator> allocator_;
};

}  // namespace cucache::test
