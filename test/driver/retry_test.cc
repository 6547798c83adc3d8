// RetryAfterTrim, with the driver itself playing the other library.
#include "cucache/retry.h"

#include "cucache/simulator.h"
#include "test/driver/common.h"

namespace cucache {
namespace {

// A device of 64 MiB, of which the allocator has taken three quarters.
struct CrowdedDevice {
  CuAllocatorOptions Options() const {
    CuAllocatorOptions options;
    options.driver = sim;
    return options;
  }
  Status TakeHalf() {
    ++tries;
    void* pointer = nullptr;
    return sim->Allocate(0, kDevice, 32 * kMiB, &pointer);
  }
  int TakeHalfOrThrow() {
    if (TakeHalf() != Status::kSuccess) throw std::bad_alloc();
    return 7;
  }

  std::shared_ptr<Simulator> sim =
      std::make_shared<Simulator>(SimulatorOptions{.capacity = 64 * kMiB});
  CuMemoryAllocator allocator{Options()};
  void* block = allocator.Malloc(48 * kMiB);
  int tries = 0;
};

TEST_CASE_METHOD(CrowdedDevice, "a code for exhaustion is retried", "[retry]") {
  const auto run = [&](Status retried) {
    tries = 0;
    return RetryAfterTrim(allocator, {Status::kNotReady, retried},
                          [&] { return TakeHalf(); });
  };
  CHECK(run(Status::kOutOfMemory) == Status::kOutOfMemory);
  CHECK(tries == 1);  // Nothing was cached.
  allocator.Free(block);
  CHECK(run(Status::kInvalidValue) == Status::kOutOfMemory);
  CHECK(sim->HeldBytes() >= 48 * kMiB);
  CHECK(run(Status::kOutOfMemory) == Status::kSuccess);
  CHECK(tries == 2);
}

TEST_CASE_METHOD(CrowdedDevice, "a throwing call is retried", "[retry]") {
  const auto call = [&] { return TakeHalfOrThrow(); };
  CHECK_THROWS_AS(RetryAfterTrim(allocator, call), std::bad_alloc);
  allocator.Free(block);
  CHECK_THROWS_AS(RetryAfterTrim<OutOfMemory>(allocator, call), std::bad_alloc);
  CHECK(tries == 2);
  CHECK(RetryAfterTrim(allocator, call) == 7);
  CHECK(tries == 4);
}

TEST_CASE("a call that succeeds is made once", "[retry]") {
  int calls = 0;
  CHECK(RetryAfterTrim({-1}, [&] { return ++calls; }) == 1);
  CHECK(RetryAfterTrim([&] { return ++calls; }) == 2);
}

}  // namespace
}  // namespace cucache
