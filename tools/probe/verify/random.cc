#include <algorithm>
#include <array>
#include <future>
#include <optional>
#include <random>
#include <vector>

#include "tools/probe/verify/job.h"

namespace verify {
namespace {

constexpr int kGenerations = 3;  // Of threads, one after another.
constexpr int kWorkers = 4;
constexpr int kStepsOnGpu = 1000;  // Of each thread.
constexpr int kStepsInRehearsal = 40;
constexpr std::size_t kMostLiveBlocks = 12;  // Of each thread.

// Blocks on their way from one thread to another.
class Mailbox {
 public:
  void Post(const Block& block, cudaStream_t from) {
    cudaEvent_t ready = nullptr;
    Must(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming),
         "create an event");
    Must(cudaEventRecord(ready, from), "record an event");
    const std::lock_guard lock(mutex_);
    parcels_.emplace_back(block, ready);
  }

  std::optional<Block> Collect(cudaStream_t to) {
    std::unique_lock lock(mutex_);
    if (parcels_.empty()) return std::nullopt;
    const auto [block, ready] = parcels_.back();
    parcels_.pop_back();
    lock.unlock();
    Must(cudaStreamWaitEvent(to, ready, 0), "wait for an event");
    Must(cudaEventDestroy(ready), "destroy an event");
    return block;
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<Block, cudaEvent_t>> parcels_;
};

class Worker {
 public:
  Worker(Client& client, Checker& checker, Mailbox& mailbox, unsigned seed)
      : client_(client), checker_(checker), mailbox_(mailbox), random_(seed) {
    for (cudaStream_t& stream : streams_) stream = client.OpenStream();
  }

  void Run(int steps) {
    for (int i = 0; i < steps; ++i) Step();
    for (std::size_t i = live_.size() / 2; i > 0; --i) Post();
    while (!live_.empty()) Free();
    for (cudaStream_t stream : streams_) client_.CloseStream(stream);
  }

  void EmptyMailbox() {
    while (Collect()) Free();
    Run(0);
  }

 private:
  struct Held {
    Block block;
    cudaStream_t stream;
  };

  void Step() {
    const std::size_t percent = Below(100);
    if (live_.empty() || (percent < 35 && live_.size() < kMostLiveBlocks)) {
      Malloc();
    } else if (percent < 50) {
      Free();
    } else if (percent < 68) {
      Replace();
    } else if (percent < 75) {
      ShareAndFree();
    } else if (percent < 81) {
      Post();
    } else if (percent < 89) {
      Collect();
    } else if (percent < 99) {
      Must(cudaStreamSynchronize(AnyStream()), "wait for a stream");
    } else {
      client_.Trim();
    }
  }

  void Malloc() {
    std::size_t bytes = std::size_t{256} << Below(16);
    if (Below(2) == 0) bytes += Below(bytes / sizeof(Word)) * sizeof(Word);
    Malloc(bytes, AnyStream());
  }

  void Malloc(std::size_t bytes, cudaStream_t stream) {
    live_.push_back(
        {checker_.Fill(client_.Malloc(bytes, stream), bytes, stream), stream});
  }

  Held Free() {
    const Held held = TakeAny();
    checker_.Check(held.block, held.stream, Pace::kLate);
    client_.Free(held.block.pointer, held.stream);
    return held;
  }

  // On the same stream this is a hit. On another it must not be, yet.
  void Replace() {
    const auto [block, stream] = Free();
    Malloc(block.bytes, Below(2) == 0 ? stream : AnyStream());
  }

  // The last use is on a stream that only RecordStream names.
  void ShareAndFree() {
    const auto [block, stream] = TakeAny();
    cudaStream_t other = AnyStream();
    Follow(other, stream);
    client_.RecordStream(block.pointer, other);
    checker_.Check(block, other, Pace::kLate);
    client_.Free(block.pointer, stream);
  }

  void Post() {
    const auto [block, stream] = TakeAny();
    mailbox_.Post(block, stream);
  }

  bool Collect() {
    cudaStream_t stream = AnyStream();
    const std::optional<Block> block = mailbox_.Collect(stream);
    if (block) live_.push_back({*block, stream});
    return block.has_value();
  }

  Held TakeAny() {
    std::swap(live_[Below(live_.size())], live_.back());
    const Held held = live_.back();
    live_.pop_back();
    return held;
  }
  cudaStream_t AnyStream() { return streams_[Below(streams_.size())]; }
  std::size_t Below(std::size_t bound) { return random_() % bound; }

  Client& client_;
  Checker& checker_;
  Mailbox& mailbox_;
  std::mt19937 random_;
  std::array<cudaStream_t, 3> streams_{};
  std::vector<Held> live_;
};

}  // namespace

void RunRandomTest(Client& client, Checker& checker, Fault fault) {
  FaultyClient tested(client, fault);
  Mailbox mailbox;
  const int steps = Rehearsing() ? kStepsInRehearsal : kStepsOnGpu;
  unsigned seed = 0;
  for (int generation = 0; generation < kGenerations; ++generation) {
    std::array<std::future<void>, kWorkers> workers;
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&, own_seed = ++seed] {
        Worker(tested, checker, mailbox, own_seed).Run(steps);
      });
    }
    for (std::future<void>& worker : workers) worker.get();
  }
  Worker(tested, checker, mailbox, 0).EmptyMailbox();
}

}  // namespace verify
