// What graphs hold, and what an open scope leaves to everyone else.
#include <algorithm>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

// A forward pass that has 12 times `unit` live at its peak.
void Forward(Rig<>& rig, const Stream& stream, std::size_t unit) {
  void* input = rig.TakeAndWrite(unit, stream);
  for (int layer = 0; layer < 3; ++layer) {
    void* scores = rig.TakeAndWrite(6 * unit, stream);
    void* hidden = rig.TakeAndWrite(4 * unit, stream);
    void* output = rig.TakeAndWrite(unit, stream);
    for (void* block : {scores, hidden, input}) rig->Free(block, stream);
    input = output;
  }
  rig->Free(input, stream);
}

TEST_CASE("eleven batch sizes of a 3 GiB graph share a GraphPool") {
  Rig rig(On(EachSplittingSource()));
  const bool rising = GENERATE(true, false);
  CAPTURE(Name(rig->options().source), rising);
  std::vector<std::size_t> batches{1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64};
  if (!rising) std::reverse(batches.begin(), batches.end());
  const Stream stream(*rig);
  std::optional<GraphPool> pool(*rig);
  std::vector<Simulator::GraphHandle> graphs;
  for (const std::size_t batch : batches) {
    const GraphScope scope(*pool);
    graphs.push_back(
        rig.Capture(stream, [&] { Forward(rig, stream, batch * 4 * MiB); }));
  }
  const CuAllocatorStats stats = rig.stats();
  REQUIRE(stats.peak_in_use_bytes == 3 * GiB);
  // No segment that a graph uses can be exchanged for a larger one.
  const bool outgrown = rising && stats.source == Source::kSegments;
  CHECK(Ratio(stats.peak_held_bytes, 3 * GiB) <= (outgrown ? 3 : 1.05));

  // The memory stays theirs for as long as the pool or a graph does.
  rig->Trim();
  const Stream other(*rig);
  rig.Churn(GiB, other);
  for (const Simulator::GraphHandle graph : graphs) {
    CHECK(rig.sim->LaunchGraph(0, stream.handle(), graph) == Status::kSuccess);
  }
  pool.reset();
  CHECK(rig.stats().graph_bytes >= 3 * GiB);
  for (const Simulator::GraphHandle graph : graphs)
    rig.sim->DestroyGraph(graph);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 0);
}

TEST_CASE("a GraphPool shares only what its graphs have freed") {
  Rig rig(On(EachSource()));
  const Stream stream(*rig);
  GraphPool pool(*rig);
  const auto take = [&] {
    const GraphScope scope(pool);
    void* block = nullptr;
    rig.Capture(stream, [&] { block = rig.TakeAndWrite(32 * MiB, stream); });
    return block;
  };
  void* first = take();
  CHECK(take() != first);
  rig->Free(first, stream);
  CHECK(rig->Malloc(32 * MiB, stream) != first);
  CHECK(take() == first);

  const GraphPool moved = std::move(pool);
  CHECK_THAT(Thrown<InvalidArgument>(take), Says("moved from"));
}

TEST_CASE("overlapping scopes of a pool share nothing within a capture") {
  Rig rig(On(EachSource()));
  const std::vector<Stream> branches = rig.NewStreams(2);
  EventHandle event = nullptr;
  rig.sim->CreateEvent(0, &event);
  const auto follow = [&](const Stream& first, const Stream& second) {
    rig.sim->RecordEvent(0, event, first.handle());
    rig.sim->WaitEvent(0, second.handle(), event);
  };
  GraphPool pool(*rig);
  const GraphScope scope(pool);
  const Simulator::GraphHandle graph = rig.Capture(branches[0], [&] {
    follow(branches[0], branches[1]);
    const void* first = rig.Churn(4 * MiB, branches[0]);
    const GraphScope next = OnAnotherThread([&] {
      GraphScope(pool).Close();
      return GraphScope(pool);
    });
    CHECK(rig.Churn(4 * MiB, branches[1]) != first);
    follow(branches[1], branches[0]);
  });
  rig.sim->LaunchGraph(0, branches[0].handle(), graph);
  rig.sim->DestroyEvent(0, event);
}

TEST_CASE("blocks split and merge in a capture") {
  Rig rig(On(EachSplittingSource()));
  const Stream stream(*rig);
  const GraphScope scope(*rig);
  rig.Capture(stream, [&] {
    void* whole = rig.Churn(64 * MiB, stream);
    const std::size_t held = rig.sim->HeldBytes();
    std::vector<void*> parts(4);
    for (void*& part : parts) part = rig.TakeAndWrite(16 * MiB, stream);
    for (void* part : parts) rig->Free(part, stream);
    CHECK(rig.Churn(64 * MiB, stream) == whole);
    CHECK(rig.sim->HeldBytes() == held);
  });
}

TEST_CASE("a growing tensor costs a capture a few times its last size") {
  const Source source = EachSplittingSource();
  const auto held = [&](bool captured) {
    Rig rig(On(source));
    const Stream stream(*rig);
    const auto grow = [&] {
      void* old = nullptr;
      for (std::size_t i = 0; i < 128; ++i) {
        void* next = rig.TakeAndWrite(16 * MiB + i * MiB / 4, stream);
        rig->Free(std::exchange(old, next), stream);
      }
    };
    if (captured) {
      const GraphScope scope(*rig);
      rig.Capture(stream, grow);
    } else {
      grow();
    }
    return rig.sim->PeakHeldBytes();
  };
  CHECK(Ratio(held(true), held(false)) <= 3);
}

TEST_CASE("beside an open scope, finished memory is reused", "[threads]") {
  Rig rig(On(EachSource()), DeviceOf(8 * GiB));
  CAPTURE(Name(rig->options().source));
  const std::vector<Stream> streams = rig.NewStreams(3);
  Request request;
  request.bytes = 32 * MiB;
  StreamRef freer;
  SECTION("pinned, on a Stream") {
    request.kind = MemoryKind::kPinned;
    freer = request.stream = streams[0];
  }
  SECTION("pinned, with no stream") { request.kind = MemoryKind::kPinned; }
  SECTION("passed between Streams") {
    request.stream = streams[0];
    freer = streams[1];
  }
  const GraphScope scope(*rig);
  rig.Capture(streams[2], [&] {
    rig.Churn(256, streams[2]);
    OnAnotherThread([&] {
      for (int i = 0; i < 100; ++i) {
        void* block = rig->Allocate(request);
        rig->Free(rig.Write(block, request.bytes, request.stream), freer);
        rig.sim->FinishWork();
      }
    });
  });
  CHECK(rig.sim->PeakHeldBytes(0, request.kind) <= 4 * request.bytes);
}

// What CanAllocate says, once Malloc has been seen to agree.
bool Fits(Rig<>& rig, std::size_t bytes, StreamRef stream) {
  CAPTURE(bytes / MiB);
  const bool said = rig->CanAllocate(bytes);
  bool done = true;
  try {
    rig->Free(rig->Malloc(bytes, stream), stream);
  } catch (const OutOfMemory&) {
    done = false;
  }
  CHECK(said == done);
  return said;
}

TEST_CASE("CanAllocate and the advice are true inside and beside a scope",
          "[threads]") {
  Rig rig(On(EachSource()), DeviceOf(GiB));
  const Source source = rig->options().source;
  const bool inside = GENERATE(true, false);
  CAPTURE(Name(source), inside);
  const Stream captured(*rig);
  const Stream beside(*rig);
  const Stream& stream = inside ? captured : beside;
  const auto ask = [&](auto body) { inside ? body() : OnAnotherThread(body); };
  const auto refusal = [&](std::size_t bytes) {
    return Thrown<OutOfMemory>([&] { rig->Malloc(bytes, stream); });
  };

  SECTION("of memory that would have to be released") {
    rig.Free(rig.Take(2, 400 * MiB));
    {
      const GraphScope scope(*rig);
      const auto graph = rig.Capture(captured, [&] {
        ask([&] {
          CHECK(Fits(rig, 700 * MiB, stream) == (source == Source::kMapped));
          if (source == Source::kMapped) return;
          CHECK_THAT(refusal(700 * MiB), Says("Trim before the capture"));
          CHECK(Fits(rig, 400 * MiB, stream));
        });
      });
      rig.sim->DestroyGraph(graph);
    }
    CHECK(Fits(rig, 700 * MiB, stream));
  }
  SECTION("of memory that the graph has freed") {
    GraphScope scope(*rig);
    rig.Capture(captured, [&] {
      rig.Churn(700 * MiB, captured);
      ask([&] { CHECK(Fits(rig, 700 * MiB, stream) == inside); });
    });
    scope.Close();
    CHECK_FALSE(Fits(rig, 700 * MiB, stream));
    CHECK_THAT(refusal(700 * MiB),
               Says("destroying the graphs or GraphScopes"));
    scope.Release();
    CHECK(Fits(rig, 700 * MiB, stream));
  }
  SECTION("of memory that another graph keeps") {
    GraphScope first(*rig);
    rig.Capture(captured, [&] { rig.Churn(700 * MiB, captured); });
    first.Close();
    const GraphScope second(*rig);
    rig.Capture(captured, [&] {
      ask([&] {
        CHECK_FALSE(Fits(rig, 700 * MiB, stream));
        CHECK_THAT(refusal(700 * MiB), Says("GraphPool"));
      });
    });
  }
}

}  // namespace
}  // namespace cucache::test
