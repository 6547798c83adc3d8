#pragma once

#include <memory>

#include "cucache/cucache.h"
#include "cucache/drop_in.h"
#include "cucache/simulator.h"
#include "test/support/catch.h"

namespace cucache {

inline constexpr std::size_t kBytes = 4096;

// Starts the process-wide allocator afresh, on a simulator of two devices.
class Fresh {
 public:
  explicit Fresh(CuAllocatorOptions options = {}) {
    options.driver = sim;
    DefaultAllocator().SetOptions(options);
    SetFreeMode(FreeMode::kDefault);
    cucacheGetLastError();
  }
  Fresh(const Fresh&) = delete;
  Fresh& operator=(const Fresh&) = delete;
  ~Fresh() {
    INFO(sim->DescribeViolations());
    CHECK(sim->Violations().empty());
    CHECK(DefaultAllocator().LiveBlocks().empty());
  }

  StreamHandle NewStream(int device = 0) const {
    StreamHandle stream = nullptr;
    REQUIRE(sim->CreateStream(device, &stream) == Status::kSuccess);
    return stream;
  }

  // Queues work that stays unfinished until something waits for it.
  void Write(void* block, StreamHandle stream, int device = 0) const {
    REQUIRE(sim->Launch(device, stream, {Simulator::Writes(block, kBytes)}) ==
            Status::kSuccess);
  }

  bool Busy() const { return sim->UnfinishedWork() > 0; }

  const std::shared_ptr<Simulator> sim =
      std::make_shared<Simulator>(SimulatorOptions{.devices = 2});
};

inline BlockInfo Find(const void* block) {
  return DefaultAllocator().FindBlock(block).value_or(BlockInfo{.device = -1});
}

}  // namespace cucache
