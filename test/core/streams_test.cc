// What many streams cost, in memory and in stalls.
#include <deque>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

// Gives its streams a step each in turn, and stays `ahead` steps ahead of the
// device.
class Server {
 public:
  static constexpr std::size_t kOperations = 8;  // In a step.

  Server(Rig<>& rig, std::size_t streams, std::size_t ahead)
      : rig_(rig), streams_(rig.NewStreams(streams)), ahead_(ahead) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    while (!queued_.empty()) WaitForOldest();
  }

  void Run(std::size_t steps) {
    for (; steps > 0; --steps) {
      Step(streams_[turn_++ % streams_.size()]);
      if (queued_.size() > ahead_) WaitForOldest();
    }
  }

  // Freed, with their work unfinished.
  std::size_t peak_bytes_in_flight = 0;

 private:
  struct Queued {
    EventHandle done = nullptr;
    std::size_t bytes = 0;
  };

  void Step(const Stream& stream) {
    Queued step;
    std::vector<void*> blocks;
    for (std::size_t i = 1; i <= kOperations / 2; ++i) {
      const std::size_t bytes = i * (4 + random_.Below(3)) * MiB;
      blocks.push_back(rig_.TakeAndWrite(bytes, stream));
      step.bytes += bytes;
    }
    for (void* block : blocks) rig_->Free(block, stream);
    rig_.sim->CreateEvent(0, &step.done);
    rig_.sim->RecordEvent(0, step.done, stream.handle());
    queued_.push_back(step);
    in_flight_ += step.bytes;
    peak_bytes_in_flight = std::max(peak_bytes_in_flight, in_flight_);
  }

  void WaitForOldest() {
    rig_.sim->SynchronizeEvent(0, queued_.front().done);
    rig_.sim->DestroyEvent(0, queued_.front().done);
    in_flight_ -= queued_.front().bytes;
    queued_.pop_front();
  }

  Rig<>& rig_;
  const std::vector<Stream> streams_;
  const std::size_t ahead_;
  Random random_{1};
  std::deque<Queued> queued_;
  std::size_t turn_ = 0;
  std::size_t in_flight_ = 0;
};

TEST_CASE("streams hold the factor plus their work in flight, and run freely") {
  CuAllocatorOptions options = On(EachSplittingSource());
  options.prefer = GENERATE(Prefer::kMemory, Prefer::kOverlap);
  // Sizes vary, so fragments take the pool past that bound: up to these
  // multiples of it, the second where segments are never released.
  struct Shape {
    std::size_t streams, ahead;
    double most, most_unreleased;
  };
  const Shape shape =
      GENERATE(Shape{2, 3, 1, 1}, Shape{8, 2, 1.1, 1.5}, Shape{8, 8, 1.1, 1.35},
               Shape{32, 4, 1.15, 1.65}, Shape{32, 32, 1.35, 1.85});
  CAPTURE(Name(options.source), Name(options.prefer), shape.streams,
          shape.ahead);
  Rig rig(options, {.junk_bytes = 0});
  Server server(rig, shape.streams, shape.ahead);
  constexpr std::size_t kSteps = 400;
  server.Run(kSteps);
  const CuAllocatorStats warm = rig.stats();
  server.Run(kSteps);
  const CuAllocatorStats end = rig.stats();

  const bool never_releases =
      options.source == Source::kSegments && options.prefer == Prefer::kOverlap;
  const double stalls_per_thousand =
      1000 * Ratio(end.fences + end.waits - warm.fences - warm.waits,
                   kSteps * Server::kOperations);
  const double held_to_bound =
      Ratio(end.peak_held_bytes,
            end.peak_in_use_bytes * 5 / 4 + server.peak_bytes_in_flight);
  CHECK(stalls_per_thousand < 1);
  CHECK(held_to_bound <= (never_releases ? shape.most_unreleased : shape.most));
  if (options.prefer == Prefer::kOverlap) {
    CHECK(end.stalls == 0);
    for (const Call call : {Call::kWaitEvent, Call::kSynchronizeDevice,
                            Call::kRelease, Call::kReleasePhysical}) {
      CHECK(rig.sim->Calls(call) == 0);
    }
  }
}

TEST_CASE("prefer=overlap stalls only once there is no room") {
  CuAllocatorOptions options = On(EachSource());
  options.prefer = Prefer::kOverlap;
  options.limit = GiB;
  CAPTURE(Name(options.source));
  Rig rig(options);
  const std::vector<Stream> streams = rig.NewStreams(5);
  for (std::size_t i = 0; i < 4; ++i) rig.Churn(200 * MiB, streams[i]);
  CHECK(rig.sim->Costs().stalls() == 0);
  rig.Churn(400 * MiB, streams[4]);
  CHECK(rig.stats().stalls > 0);
  CHECK(rig.sim->PeakHeldBytes() <= GiB);
}

TEST_CASE("mapped settles on varying batches, whatever the streams") {
  Rig rig(On(Source::kMapped), {.junk_bytes = 0});
  const std::vector<Stream> streams = rig.NewStreams(GENERATE(1, 2, 4));
  CAPTURE(streams.size());
  Random random(1);
  for (std::size_t i = 0; i < 1200; ++i) {
    if (i == 600) rig.sim->ResetCounts();
    const Stream& stream = streams[i % streams.size()];
    const std::size_t batch = 1 + random.Below(32);
    std::vector<void*> blocks;
    for (std::size_t k = 1; k <= 4; ++k) {
      blocks.push_back(rig->Malloc(batch * k * 3 * MiB, stream));
    }
    for (void* block : blocks) rig->Free(block, stream);
    stream.Synchronize();
  }
  CHECK(rig.sim->DriverCalls() < 100);
}

TEST_CASE("an idle stream costs a little host memory and no calls") {
  const Source source = EachSplittingSource();
  struct Cost {
    std::uint64_t calls;  // For 1,000 pairs.
    CuAllocatorStats stats;
  };
  const auto cost = [&](std::size_t count) {
    Rig rig(On(source), {.checked = false});
    const std::vector<Stream> streams = rig.NewStreams(count);
    for (std::size_t i = 0; i < count + 1000; ++i) {
      if (i == count) rig.sim->ResetCounts();
      const Stream& stream = streams[i % count];
      rig->Free(rig->Malloc(16 * MiB, stream), stream);
    }
    return Cost{rig.sim->TotalCalls(), rig.stats()};
  };
  const Cost few = cost(100);
  const Cost many = cost(1000);
  CHECK(many.calls <= 2 * few.calls + 1000);
  CHECK(many.stats.bookkeeping_bytes <= 1000 * 8000);
  CHECK(many.stats.peak_held_bytes <= 2 * few.stats.peak_held_bytes);
}

}  // namespace
}  // namespace cucache::test
