#include "test/hazards/workload.h"

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

namespace hazards {
namespace {

using cucache::MemoryKind;
using cucache::Simulator;
using cucache::Status;
using cucache::StreamHandle;
using cucache::StreamRef;

template <typename Call>
void Must(const char* what, Call call) {
  if (call() == Status::kSuccess) return;
  if (call() != Status::kSuccess) {
    throw std::logic_error(std::string("the program cannot ") + what);
  }
}

// A stream, and the way in which the program names it to the allocator.
struct Party {
  int device = 0;
  StreamHandle handle = nullptr;
  StreamRef ref;
  std::shared_ptr<void> owner;  // Null for a default stream.

  bool raw() const { return owner && ref.form() == StreamRef::Form::kRaw; }
};

// Written once, by its taker, and then only read.
struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  Party taker;
  bool synchronous = false;
  std::vector<Party> raw_readers;  // They must live until Free.
  // Follows a raw taker's work, for whoever frees on another stream.
  std::shared_ptr<CUevent_st> used;
};

struct Shared {
  const Workload& workload;
  Simulator& sim;
  cucache::CuMemoryAllocator& allocator;
  std::mutex mutex;  // Guards the rest.
  std::vector<Block> mailbox;
  std::optional<Party> common;  // A Stream that all threads use.
  Outcome outcome;
};

class Worker {
 public:
  Worker(Shared& shared, std::uint64_t seed)
      : shared_(shared),
        sim_(shared.sim),
        allocator_(shared.allocator),
        random_(seed) {}

  void Run(int steps) {
    for (int i = 0; i < steps; ++i) Guarded([&] { Step(); });
    while (!blocks_.empty()) Guarded([&] { Post(); });
  }

  void Drain() {
    while (!shared_.mailbox.empty()) Guarded([&] { FreePosted(); });
  }

 private:
  std::size_t Below(std::size_t n) { return random_() % n; }
  int AnyDevice() { return static_cast<int>(Below(sim_.options().devices)); }

  void Count(int Outcome::*counter) {
    const std::lock_guard lock(shared_.mutex);
    ++(shared_.outcome.*counter);
  }

  template <typename Body>
  void Guarded(Body body) {
    try {
      body();
    } catch (const cucache::OutOfMemory&) {
      Count(&Outcome::out_of_memory);
    } catch (const cucache::DriverError&) {
      Count(&Outcome::driver_errors);
    } catch (const std::exception& error) {
      const std::lock_guard lock(shared_.mutex);
      shared_.outcome.surprises += std::string(error.what()) + "\n";
    }
  }

  void Step() {
    switch (Below(shared_.workload.rarity)) {
      case 0:
        allocator_.Trim(Below(2) * (8 << 20));
        return;
      case 1:
        return allocator_.SelfCheck();
      case 2:
        return Graph();
      case 3:
        return Wait();
      case 4:
      case 5:
        return streams_.at(Below(streams_.size())).reset();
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

  Party NewStream(bool raw) {
    const int device = AnyDevice();
    if (!raw) {
      auto stream = std::make_shared<cucache::Stream>(allocator_, device);
      return {device, stream->handle(), *stream, stream};
    }
    StreamHandle handle = nullptr;
    Must("create a stream", [&] { return sim_.CreateStream(device, &handle); });
    const auto destroy = [sim = &sim_, device](StreamHandle dying) {
      Must("destroy a stream",
           [&] { return sim->DestroyStream(device, dying); });
    };
    return {device, handle, handle, {handle, destroy}};
  }

  Party OwnStream() {
    const std::size_t slot = Below(streams_.size());
    std::optional<Party>& stream = streams_.at(slot);
    if (!stream) stream = NewStream(slot % 2 == 0);
    return *stream;
  }

  Party AnyParty() {
    const std::size_t choice = Below(10);
    if (choice < 6) return OwnStream();
    if (choice == 6) {
      const std::lock_guard lock(shared_.mutex);
      if (!shared_.common) shared_.common = NewStream(false);
      return *shared_.common;
    }
    StreamHandle handle =
        Below(4) == 0 ? cucache::LegacyStream() : cucache::PerThreadStream();
    return {AnyDevice(), handle, Below(4) == 0 ? handle : StreamRef(), nullptr};
  }

  // A created stream may be named with any device current.
  StreamRef Name(const Party& user) {
    const int device = user.owner ? AnyDevice() : user.device;
    Must("set the device",
         [&] { return allocator_.driver()->SetDevice(device); });
    return user.ref;
  }

  void Launch(const Party& user, Simulator::Use use) {
    Must("launch",
         [&] { return sim_.Launch(user.device, user.handle, {use}); });
  }

  std::shared_ptr<CUevent_st> Record(const Party& user) {
    cucache::EventHandle event = nullptr;
    const int device = user.device;
    Must("create an event", [&] { return sim_.CreateEvent(device, &event); });
    Must("record",
         [&] { return sim_.RecordEvent(device, event, user.handle); });
    return {event, [sim = &sim_, device](cucache::EventHandle dying) {
              Must("destroy an event",
                   [&] { return sim->DestroyEvent(device, dying); });
            }};
  }

  void Follow(const Party& user, cucache::EventHandle event) {
    const auto& wait = shared_.workload.wait_event;
    Must("wait for an event", [&] {
      return wait ? wait(user.device, user.handle, event)
                  : sim_.WaitEvent(user.device, user.handle, event);
    });
  }

  std::size_t AnySize() {
    // Few rounded sizes, so that whole blocks are reused too, and by requests
    // that are a little longer than the first.
    return (1 + Below(3)) * std::array{768, 102'400, 1 << 20}.at(Below(3)) -
           Below(256);
  }

  void Allocate() {
    Block block;
    block.taker = AnyParty();
    block.synchronous = Below(20) == 0;
    cucache::Request request;
    request.bytes = AnySize();
    request.stream = Name(block.taker);
    if (block.synchronous) {
      request.stream = StreamRef::Synchronous();
      request.device = block.taker.device;
    } else if (block.taker.owner && Below(10) == 0) {
      request.device = AnyDevice();
    }
    if (Below(5) == 0) request.bytes /= request.rows = 7;
    if (Below(10) == 0) request.alignment = 4096;
    if (Below(5) == 0) {
      request.kind = Below(2) == 0 ? MemoryKind::kPinned : MemoryKind::kManaged;
    }
    std::size_t pitch = 0;
    block.pointer = allocator_.Allocate(request, &pitch);
    block.bytes = pitch * request.rows;
    Count(&Outcome::allocations);

    const Simulator::Use write = Simulator::Writes(block.pointer, block.bytes);
    if (request.kind != MemoryKind::kDevice) sim_.HostAccess(write);
    Launch(block.taker, write);
    blocks_.push_back(std::move(block));
  }

  void Share() {
    Block& block = blocks_[Below(blocks_.size())];
    const Party reader = AnyParty();
    Follow(reader, Record(block.taker).get());
    allocator_.RecordStream(block.pointer, Name(reader));
    Launch(reader, Simulator::Reads(block.pointer, block.bytes));
    if (reader.raw()) block.raw_readers.push_back(reader);
  }

  Block Pick(std::vector<Block>& from) {
    std::swap(from[Below(from.size())], from.back());
    Block block = std::move(from.back());
    from.pop_back();
    return block;
  }

  // Free must not throw, whatever the driver does.
  void Free(const Block& block, StreamRef stream) {
    if (!allocator_.FreeNoThrow(block.pointer, stream)) {
      throw std::logic_error("Free failed");
    }
  }

  void FreeOwn() {
    const Block block = Pick(blocks_);
    Launch(block.taker, Simulator::Reads(block.pointer, block.bytes));
    Free(block, Below(30) == 0 ? StreamRef::Synchronous() : Name(block.taker));
  }

  // Gives a block away. Its taker may die before it is freed.
  void Post() {
    Block block = Pick(blocks_);
    if (block.taker.raw()) block.used = Record(block.taker);
    block.taker = {};
    const std::lock_guard lock(shared_.mutex);
    shared_.mailbox.push_back(std::move(block));
  }

  void FreePosted() {
    const Party user = AnyParty();
    std::unique_lock lock(shared_.mutex);
    if (shared_.mailbox.empty()) return;
    const Block block = Pick(shared_.mailbox);
    lock.unlock();
    if (block.synchronous) return Free(block, StreamRef::Synchronous());
    if (block.used && user.ref != StreamRef()) Follow(user, block.used.get());
    Free(block, Name(user));
  }

  void Wait() {
    const Party user = AnyParty();
    Must("wait",
         [&] { return sim_.SynchronizeStream(user.device, user.handle); });
  }

  void Graph() {
    const Party user = OwnStream();
    const Party launcher = OwnStream();
    Must("set the device",
         [&] { return allocator_.driver()->SetDevice(user.device); });
    cucache::GraphScope scope(allocator_);
    Must("begin a capture",
         [&] { return sim_.BeginCapture(user.device, user.handle); });
    for (int i = 0; i < 3; ++i) {
      Guarded([&] {
        Block block;
        block.bytes = AnySize();
        block.pointer = allocator_.Malloc(block.bytes, user.ref);
        Launch(user, Simulator::Writes(block.pointer, block.bytes));
        Free(block, user.ref);
      });
    }
    Simulator::GraphHandle graph = 0;
    Must("end a capture",
         [&] { return sim_.EndCapture(user.device, user.handle, &graph); });
    scope.Close();
    Guarded([&] { Allocate(); });
    Must("launch a graph", [&] {
      return sim_.LaunchGraph(launcher.device, launcher.handle, graph);
    });
    sim_.DestroyGraph(graph);
  }

  Shared& shared_;
  Simulator& sim_;
  cucache::CuMemoryAllocator& allocator_;
  std::mt19937_64 random_;
  std::array<std::optional<Party>, 4> streams_;
  std::vector<Block> blocks_;
};

}  // namespace

Outcome Run(const Workload& workload, Simulator& sim,
            cucache::CuMemoryAllocator& allocator) {
  for (int device = 0; device < sim.options().devices; ++device) {
    for (int peer = 0; peer < sim.options().devices; ++peer) {
      if (peer == device) continue;
      Must("enable peer access",
           [&] { return sim.EnablePeerAccess(device, peer); });
    }
  }
  Shared shared{workload, sim, allocator, {}, {}, {}, {}};
  std::mt19937_64 seeds(workload.seed);
  for (int generation = 0; generation < workload.generations; ++generation) {
    std::vector<std::jthread> threads;
    threads.reserve(workload.threads);
    for (int i = 0; i < workload.threads; ++i) {
      threads.emplace_back(
          [&, seed = seeds()] { Worker(shared, seed).Run(workload.steps); });
    }
  }
  Worker(shared, seeds()).Drain();
  return shared.outcome;
}

}  // namespace hazards
