#include "test/hazards/workload.h"

#include <shared_mutex>
#include <thread>

#include "test/hazards/actor.h"
#include "test/hazards/actor_graphs.h"

namespace hazards {
namespace {

using cucache::CuMemoryAllocator;
using cucache::MemoryKind;
using cucache::Simulator;
using cucache::StreamRef;

// Written once, by its taker, and then only read.
struct Block {
  CuMemoryAllocator* allocator = nullptr;
  void* pointer = nullptr;
  std::size_t bytes = 0;
  Party taker;
  bool any_stream = false;         // It was taken synchronously or deferred.
  bool unnamed_readers = false;    // It must be freed in one of those ways.
  std::vector<Party> raw_readers;  // They must live until Free.
  // Follows a raw taker's work, for whoever frees on another stream.
  Event used;
};

struct Shared {
  Stage stage;
  std::vector<Block> mailbox{};  // Under the stage's mutex.
  // A wait for the device would ruin a capture, so the program keeps its own
  // waits apart from them.
  std::shared_mutex captures{};
};

class Worker : Actor {
 public:
  Worker(Shared& shared, std::uint64_t seed)
      : Actor(shared.stage, seed),
        shared_(shared),
        sim_(shared.stage.sim),
        graphs_(*this, sim_) {}

  void Run() {
    const Workload& workload = shared_.stage.workload;
    if (workload.raw_run != 0) Guarded([&] { RawRun(workload.raw_run); });
    for (int i = 0; i < workload.steps; ++i) Guarded([&] { Step(); });
    while (!blocks_.empty()) Guarded([&] { Post(); });
  }

  void Drain() {
    while (!shared_.mailbox.empty()) Guarded([&] { FreePosted(); });
  }

 private:
  void Step() {
    switch (Below(shared_.stage.workload.rarity)) {
      case 0: {
        CuMemoryAllocator& allocator = AnyAllocator();
        allocator.Trim(Below(2) * (8 << 20));
        return;
      }
      case 1:
        return Inspect();
      case 2:
      case 3:
        return Graph();
      case 4:
        return Wait();
      case 5:
      case 6:
        return DropStream();
      case 7:
        return ObserveWait();
      case 8:
        return ChangeLimit();
      case 9:
        return Below(4) == 0 ? graphs_.DropPool() : graphs_.Relaunch();
      default:
        break;
    }
    if (Below(8) >= blocks_.size()) return Allocate();
    switch (Below(6)) {
      case 0:
        return Share();
      case 1:
        return Post();
      case 2:
        return FreePosted();
      default:
        return FreeOwn();
    }
  }

  StreamRef AnyStream() {
    return std::array{StreamRef::Synchronous(), StreamRef::Deferred(),
                      StreamRef()}[Below(3)];
  }

  void Allocate() {
    Block block;
    block.allocator = &AnyAllocator();
    block.taker = AnyParty();
    block.any_stream = Below(12) == 0;
    cucache::Request request;
    request.bytes = AnySize();
    request.stream = Name(block.taker);
    if (block.any_stream) {
      request.stream = AnyStream();
      request.device = block.taker.device;
    } else if (block.taker.ref != StreamRef::ThreadDefault() &&
               Below(10) == 0) {
      request.device = AnyDevice();
    }
    if (Below(5) == 0) request.bytes /= request.rows = 7;
    if (Below(10) == 0) request.alignment = 4096;
    if (Below(5) == 0) {
      request.kind = Below(2) == 0 ? MemoryKind::kPinned : MemoryKind::kManaged;
    }
    std::size_t pitch = 0;
    const std::uint64_t maps = sim_.Calls(Simulator::Call::kMap);
    block.pointer = block.allocator->Allocate(request, &pitch);
    block.bytes = pitch * request.rows;
    Count(&Outcome::allocations);
    if (block.allocator->FindBlock(block.pointer).value().stitched) {
      Count(&Outcome::stitched);
      if (sim_.Calls(Simulator::Call::kMap) == maps) {
        Count(&Outcome::views_reused);
      }
    }

    const Simulator::Use write = Simulator::Writes(block.pointer, block.bytes);
    if (request.kind != MemoryKind::kDevice) sim_.HostAccess(write);
    Launch(block.taker, write);
    blocks_.push_back(std::move(block));
  }

  // A raw stream that is left alone for long enough stops recording events.
  // This one then dies, with all its work unfinished.
  void RawRun(int length) {
    const Party user = NewStream(true);
    CuMemoryAllocator& allocator = AnyAllocator();
    const std::size_t bytes = AnySize();
    for (int i = 0; i < length; ++i) {
      void* pointer = allocator.Malloc(bytes, user.ref);
      Launch(user, Simulator::Writes(pointer, bytes));
      const std::uint64_t records = sim_.Calls(Simulator::Call::kRecordEvent);
      MustFree(allocator, pointer, user.ref);
      if (sim_.Calls(Simulator::Call::kRecordEvent) == records) {
        Count(&Outcome::unmarked_frees);
      }
    }
  }

  void Share() {
    Block& block = blocks_[Below(blocks_.size())];
    const Party reader = AnyParty();
    Follow(reader, Record(block.taker));
    if (block.any_stream && reader.device == block.taker.device) {
      block.unnamed_readers = true;
    } else {
      block.allocator->RecordStream(block.pointer, Name(reader));
      if (reader.raw()) block.raw_readers.push_back(reader);
    }
    Launch(reader, Simulator::Reads(block.pointer, block.bytes));
  }

  Block Pick(std::vector<Block>& from) {
    std::swap(from[Below(from.size())], from.back());
    Block block = std::move(from.back());
    from.pop_back();
    return block;
  }

  static void Free(const Block& block, StreamRef stream) {
    MustFree(*block.allocator, block.pointer, stream);
  }

  void FreeOwn() {
    const Block block = Pick(blocks_);
    Launch(block.taker, Simulator::Reads(block.pointer, block.bytes));
    const bool any_stream = block.unnamed_readers || Below(15) == 0;
    Free(block, any_stream ? AnyStream() : Name(block.taker));
  }

  // Gives a block away. Its taker may die before it is freed.
  void Post() {
    Block block = Pick(blocks_);
    if (block.taker.raw()) block.used = Record(block.taker);
    block.taker = {};
    const std::lock_guard lock(shared_.stage.mutex);
    shared_.mailbox.push_back(std::move(block));
  }

  void FreePosted() {
    const Party user = AnyParty();
    std::unique_lock lock(shared_.stage.mutex);
    if (shared_.mailbox.empty()) return;
    const Block block = Pick(shared_.mailbox);
    lock.unlock();
    if (block.any_stream) return Free(block, AnyStream());
    if (block.used && user.ref != StreamRef::ThreadDefault())
      Follow(user, block.used);
    Free(block, Name(user));
  }

  void Wait() {
    const Party user = AnyParty();
    Must("wait",
         [&] { return sim_.SynchronizeStream(user.device, user.handle); });
  }

  void ObserveWait() {
    const std::unique_lock no_capture(shared_.captures, std::try_to_lock);
    const int device = AnyDevice();
    SetDevice(device);
    AnyAllocator().ObserveDeviceWait([&] {
      if (!no_capture || Below(4) == 0) return false;
      WaitForDevice(device);
      std::this_thread::yield();  // What others free now is not covered.
      return true;
    });
  }

  void Graph() {
    const std::shared_lock capture(shared_.captures);
    if (Below(2) == 0) return graphs_.AddToPool();
    graphs_.RunOnce([&] { Allocate(); });
  }

  // To the option's value, or to half of it, which may be under what is live.
  void ChangeLimit() {
    CuMemoryAllocator& allocator = AnyAllocator();
    const std::size_t limit = allocator.options().limit;
    const int device = AnyDevice();
    allocator.SetLimit(Below(3) == 0 ? limit / 2 : limit, device);
  }

  void Inspect() {
    CuMemoryAllocator& allocator = AnyAllocator();
    const int device = AnyDevice();
    allocator.SelfCheck();
    allocator.CanAllocate(AnySize(), device);
    if (Below(4) == 0) allocator.ResetPeakStats(device);
  }

  Shared& shared_;
  Simulator& sim_;
  ActorGraphs graphs_;
  std::vector<Block> blocks_;
};

}  // namespace

Outcome Run(const Workload& workload, Simulator& sim,
            const Allocators& allocators) {
  for (int device = 0; device < sim.options().devices; ++device) {
    for (int peer = 0; peer < sim.options().devices; ++peer) {
      if (peer == device) continue;
      Must("enable peer access",
           [&] { return sim.EnablePeerAccess(device, peer); });
    }
  }
  Shared shared{{workload, sim, allocators}};
  std::mt19937_64 seeds(workload.seed);
  for (int generation = 0; generation < workload.generations; ++generation) {
    std::vector<std::jthread> threads;
    threads.reserve(workload.threads);
    for (int i = 0; i < workload.threads; ++i) {
      threads.emplace_back([&, seed = seeds()] { Worker(shared, seed).Run(); });
    }
  }
  Worker(shared, seeds()).Drain();
  return shared.stage.outcome;
}

}  // namespace hazards
