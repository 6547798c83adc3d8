// PyTorch's rule: a freed block serves only the stream that allocated it. Each
// test leaves work on a stream that cucache is never told of.
#include "test/core/rig.h"

namespace cucache::test {
namespace {

CuAllocatorOptions Keeping(std::size_t limit = 0) {
  CuAllocatorOptions options = On(EachSource());
  options.keep_to_stream = true;
  options.prefer = GENERATE(Prefer::kOverlap, Prefer::kMemory);
  options.limit = limit;
  return options;
}

TEST_CASE("a kept block serves its own stream at once, and no other") {
  Rig rig(Keeping());
  const std::vector<Stream> streams = rig.NewStreams(3);
  const StreamRef own =
      GENERATE(true, false) ? StreamRef(streams[0]) : streams[0].handle();
  rig->Malloc(GiB, own);  // So that the factor is no reason to wait.
  void* block = rig->Malloc(8 * MiB, own);
  rig->Free(rig.Write(block, 8 * MiB, streams[2]), own);
  CHECK(rig->Malloc(8 * MiB, own) == block);
  rig->Free(block, own);
  streams[0].Synchronize();
  for (int i = 0; i < 8; ++i) rig.TakeAndWrite(8 * MiB, streams[1]);
  CHECK(rig.stats().stalls == 0);
}

TEST_CASE("a kept block changes streams after a wait for the whole device") {
  Rig rig(Keeping(64 * MiB));
  const std::vector<Stream> streams = rig.NewStreams(4);
  void* block = rig->Malloc(64 * MiB, streams[0]);
  const int freer = GENERATE(0, 1, 3);
  if (GENERATE(false, true)) rig->RecordStream(block, streams[3]);
  rig->Free(rig.Write(block, 64 * MiB, streams[2]), streams[freer]);
  rig.TakeAndWrite(64 * MiB, streams[1]);
  CHECK(rig.sim->Calls(Simulator::Call::kSynchronizeDevice) == 1);
}

TEST_CASE("a kept block goes home once its recorded readers have finished") {
  Rig rig(Keeping());
  const std::vector<Stream> streams = rig.NewStreams(3);
  rig->Malloc(GiB, streams[0]);
  void* block = rig->Malloc(128 * MiB, streams[0]);
  rig->RecordStream(rig.Write(block, 128 * MiB, streams[1]), streams[1]);
  rig->Free(block, streams[0]);
  streams[1].Synchronize();
  rig.Write(block, 128 * MiB, streams[0]);  // As if queued before the free.
  CHECK(rig.TakeAndWrite(128 * MiB, streams[2]) != block);
  CHECK(rig->Malloc(128 * MiB, streams[0]) == block);
}

TEST_CASE("a kept block that a graph has had still waits for the device") {
  Rig rig(Keeping(64 * MiB));
  const std::vector<Stream> streams = rig.NewStreams(3);
  void* block =
      rig.Write(rig->Malloc(64 * MiB, streams[0]), 64 * MiB, streams[2]);
  rig.sim->DestroyGraph(rig.Capture(streams[0], [&] {
    rig->RecordStream(block, streams[0]);
    rig->Free(block, streams[0]);
  }));
  rig.TakeAndWrite(64 * MiB, streams[1]);
}

TEST_CASE("a block that is kept to another device's stream waits for that") {
  CuAllocatorOptions options = Keeping(64 * MiB);
  options.source = Source::kSegments;
  Rig rig(options, {.devices = 2});
  const Stream near(*rig, 0);
  const Stream far(*rig, 1);
  REQUIRE(rig.sim->EnablePeerAccess(1, 0) == Status::kSuccess);
  void* block = rig->Allocate({64 * MiB, 1, 0, MemoryKind::kDevice, 0, far});
  rig.sim->Launch(1, far.handle(), {Simulator::Writes(block, 64 * MiB)});
  rig->Free(block, far);
  CHECK(rig.TakeAndWrite(64 * MiB, near) == block);
}

TEST_CASE("many raw streams each keep their own blocks") {
  Rig rig(Keeping());
  const std::vector<Stream> streams = rig.NewStreams(40);
  rig->Malloc(32 * GiB);  // So that the factor is no reason to wait.
  std::vector<void*> blocks(streams.size());
  const auto pass = [&] {
    for (std::size_t i = 0; i < streams.size(); ++i) {
      blocks[i] = rig->Malloc(64 * MiB, streams[i].handle());
    }
    for (std::size_t i = 0; i < streams.size(); ++i) {
      rig->Free(blocks[i], streams[i].handle());
    }
    return rig.stats().held_bytes;
  };
  const std::size_t held = pass();
  CHECK(pass() == held);
  CHECK(rig.stats().stalls == 0);
}

}  // namespace
}  // namespace cucache::test
