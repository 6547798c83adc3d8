// An allocator on a simulated device of its own.
#pragma once

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "cucache/buffer.h"
#include "cucache/simulator.h"
#include "test/support/catch.h"

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

using Bytes = std::vector<unsigned char>;
using Call = cucache::Simulator::Call;

// Unlike a test of empty(), this shows the text when it fails.
inline auto SaysNothing() { return Catch::Matchers::Equals(std::string()); }

// As it ends, it checks that the test raced on nothing and leaked nothing.
struct Rig {
  explicit Rig(cucache::CuAllocatorOptions options = {},
               const cucache::SimulatorOptions& device = {})
      : sim(std::make_shared<cucache::Simulator>(device)),
        owned((options.driver = sim,
               std::make_unique<cucache::CuMemoryAllocator>(options))),
        allocator(*owned) {}

  ~Rig() {
    sim->ClearFailures();
    sim->SetHook(nullptr);
    sim->FinishWork();
    CHECK(allocator.LiveBlocks().empty());
    CHECK_NOTHROW(allocator.SelfCheck());
    owned.reset();
    CHECK_THAT(sim->DescribeViolations(), SaysNothing());
    CHECK(sim->LiveEvents() == 0);
    CHECK(sim->LiveStreams() == 0);
  }

  // Queues a kernel that adds `amount` to every byte of a lease.
  cucache::Status Add(const cucache::Lease& lease, int amount,
                      cucache::StreamHandle stream, int device = 0) {
    auto* data = lease.as<unsigned char>();
    const std::size_t size = lease.size();
    return sim->Launch(device, stream, {sim->Writes(data, size)}, [=] {
      for (std::size_t i = 0; i < size; ++i) data[i] += amount;
    });
  }
  // Queues one that copies a lease's bytes to `*seen`.
  void Look(const cucache::Lease& lease, Bytes* seen,
            cucache::StreamHandle stream, int device = 0) {
    const auto* data = lease.as<unsigned char>();
    const std::size_t size = lease.size();
    REQUIRE(sim->Launch(device, stream, {sim->Reads(data, size)}, [=] {
      seen->assign(data, data + size);
    }) == cucache::Status::kSuccess);
  }

  // The host's accesses, declared to the simulator.
  void Set(const cucache::Lease& lease, int value) {
    sim->HostAccess(sim->Writes(lease.data(), lease.size()));
    std::memset(lease.data(), value, lease.size());
  }
  bool AllAre(const cucache::Lease& lease, int value) {
    sim->HostAccess(sim->Reads(lease.data(), lease.size()));
    const auto* data = lease.as<unsigned char>();
    return data[0] == value &&
           std::memcmp(data, data + 1, lease.size() - 1) == 0;
  }

  const std::shared_ptr<cucache::Simulator> sim;
  std::unique_ptr<cucache::CuMemoryAllocator> owned;
  cucache::CuMemoryAllocator& allocator;
};

inline cucache::CuAllocatorOptions Limited(
    std::size_t limit, cucache::Source source = cucache::Source::kDirect) {
  cucache::CuAllocatorOptions options;
  options.limit = limit;
  options.source = source;
  options.memory_factor = 1.1;  // What exhaustion lowers it to, with a warning.
  return options;
}

inline Bytes Contents(const cucache::Buffer& buffer) {
  Bytes bytes(buffer.size());
  buffer.Read(0, bytes.data(), bytes.size());
  return bytes;
}

// Runs scene(1), scene(2) and so on. Each makes that driver call fail, and
// returns whether there was such a call.
template <typename Scene>
void FailEachCall(Scene scene) {
  std::uint64_t k = 0;
  for (bool reached = true; reached;) {
    ++k;
    CAPTURE(k);
    reached = scene(k);
  }
  CHECK(k > 10);
}

// Runs `step` again if a driver call fails in it.
template <typename Step>
void Insist(Step step) {
  try {
    step();
  } catch (const cucache::Error&) {
    step();
  }
}

// Catch2 is not thread-safe, so threads bring back their errors.
template <typename Work>
std::string InThreads(int count, Work work) {
  std::vector<std::future<void>> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::async(std::launch::async, work, i);
  }
  std::string errors;
  for (auto& thread : threads) {
    try {
      thread.get();
    } catch (const std::exception& error) {
      errors += std::string(error.what()) + "\n";
    }
  }
  return errors;
}
