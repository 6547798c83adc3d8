// Mirrored buffers under pressure from several threads.
#include <atomic>
#include <future>
#include <mutex>
#include <random>
#include <thread>

#include "test/buffer/rig.h"

namespace cucache {
namespace {

using enum Access;

// Buffers that total four times the limit, used at random. Every byte of a
// buffer has one value, which the model follows under the buffer's own lease.
class Crowd {
 public:
  static constexpr int kThreads = 4;

  // Between them the threads lease well under the limit at once.
  Crowd(Rig& rig, std::size_t limit) : rig_(rig) {
    std::mt19937 random(1);
    for (std::size_t total = 0; total < 4 * limit;) {
      const std::size_t size = limit / 32 + random() % (limit / 32);
      const std::size_t index = members_.size();
      members_.push_back(std::make_unique<Member>(
          MirroredBuffer(rig.allocator, size, {.pinned = index % 3 != 0}),
          index % 5 == 0));
      members_.back()->value = index;
      rig.Set(members_.back()->buffer.Host(kWrite), members_.back()->value);
      total += size;
    }
  }

  // Returns how many steps a driver's failure cut short.
  int Run(int steps, unsigned seed, std::uint64_t failing_call = 0) {
    std::atomic<int> failed = 0;
    std::vector<Stream> streams;
    streams.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) streams.emplace_back(rig_.allocator);
    if (failing_call > 0) rig_.sim->FailNthCall(failing_call, Status::kUnknown);
    const std::string errors = InThreads(kThreads, [&](int thread) {
      std::mt19937 random(seed * kThreads + thread);
      for (int i = 0; i < steps; ++i) {
        const Stream& shared = streams[random() % kThreads];
        const StreamRef choices[] = {
            streams[thread], shared, shared.handle(), PerThreadStream(), {}};
        try {
          Step(random, choices[random() % std::size(choices)]);
        } catch (const DriverError&) {
          ++failed;
        }
      }
    });
    CHECK_THAT(errors, SaysNothing());
    return failed;
  }

  // Returns how many spills there have been.
  std::uint64_t Verify() {
    std::uint64_t spills = 0;
    for (const auto& member : members_) {
      CHECK(rig_.AllAre(member->buffer.Host(kRead), member->value));
      if (member->read_only) CHECK(member->buffer.state().downloads == 0);
      spills += member->buffer.state().spills;
    }
    rig_.sim->FinishWork();
    CHECK(wrong_ == 0);
    return spills;
  }

 private:
  struct Member {
    Member(MirroredBuffer made, bool only_read)
        : buffer(std::move(made)), read_only(only_read) {}
    MirroredBuffer buffer;
    const bool read_only;
    unsigned char value = 0;
  };

  // Queues a kernel that checks every byte and then, if asked, changes it.
  void Kernel(Member& member, Access access, StreamRef stream) {
    const Lease lease = member.buffer.Device(access, stream);
    auto* data = lease.as<unsigned char>();
    const std::size_t size = lease.size();
    const unsigned char value = member.value;
    const auto body = [this, access, data, size, value] {
      wrong_ += data[0] != value || std::memcmp(data, data + 1, size - 1) != 0;
      if (access != kRead) std::memset(data, value + 1, size);
    };
    rig_.sim->Check(rig_.sim->Launch(0, stream.handle(),
                                     {{data, size, access != kRead}}, body),
                    "launch");
    if (access != kRead) ++member.value;
  }

  void Step(std::mt19937& random, StreamRef stream) {
    Member& member = *members_[random() % members_.size()];
    MirroredBuffer& buffer = member.buffer;
    const unsigned action = random() % 16;
    if (action < 9) {
      Kernel(member, action < 3 || member.read_only ? kRead : kReadWrite,
             stream);
    } else if (action == 9 && !member.read_only) {
      const Lease lease = buffer.Host(kReadWrite);
      wrong_ += !rig_.AllAre(lease, member.value);
      rig_.Set(lease, ++member.value);
    } else if (action <= 10) {
      const Lease lease = buffer.Host(kRead);
      wrong_ += !rig_.AllAre(lease, member.value);
    } else if (action == 11) {
      buffer.Prefetch(stream);
    } else if (action == 12) {
      buffer.PrefetchToHost(stream);
    } else if (action == 13) {
      buffer.Evict();
    } else if (action == 14) {  // One that dies while busy.
      Member passing(MirroredBuffer(rig_.allocator, buffer.size()), false);
      Kernel(passing, kReadWrite, stream);
    } else {  // Pressure from a plain Malloc.
      void* block = rig_.allocator.Malloc(buffer.size(), stream);
      rig_.sim->Launch(0, stream.handle(),
                       {rig_.sim->Writes(block, buffer.size())});
      rig_.allocator.Free(block, stream);
    }
  }

  Rig& rig_;
  std::vector<std::unique_ptr<Member>> members_;
  std::atomic<int> wrong_ = 0;
};

Source AnySource() {
  return GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
}

TEST_CASE("mirrors of four times the limit keep every byte", "[threads]") {
  const std::size_t limit = 2 * kMiB;
  Rig rig(Limited(limit, AnySource()));
  Crowd crowd(rig, limit);
  CHECK(crowd.Run(500, 0) == 0);
  CHECK(crowd.Verify() > 300);
  CHECK(rig.sim->PeakHeldBytes() <= limit);
}

// These take and return whole pages. They are too large for ThreadSanitizer.
TEST_CASE("mirrors of over a mebibyte keep every byte", "[mirrored]") {
  const std::size_t limit = 32 * kMiB;
  Rig rig(Limited(limit, AnySource()));
  Crowd crowd(rig, limit);
  CHECK(crowd.Run(80, 0) == 0);
  CHECK(crowd.Verify() > 50);
  CHECK(rig.sim->PeakHeldBytes() <= limit);
}

TEST_CASE("mirrors keep every byte when the k-th call fails", "[threads]") {
  const std::size_t limit = 2 * kMiB;
  Rig rig(Limited(limit, AnySource()));
  Crowd crowd(rig, limit);
  int failed = 0;
  for (unsigned k = 1; k <= 60; ++k) {
    CAPTURE(k);
    failed += crowd.Run(10, k, 3 * k);
    rig.sim->ClearFailures();
    if (k % 10 == 0) crowd.Verify();
  }
  CHECK(rig.sim->InjectedFailures() == 60);
  CHECK(failed > 0);
}

TEST_CASE("a large Malloc is not starved by returning buffers", "[threads]") {
  const std::size_t size = 32 * kKiB;
  Rig rig(Limited(32 * size), {.devices = 2});
  std::vector<MirroredBuffer> buffers;
  buffers.reserve(96);
  for (int i = 0; i < 96; ++i) {
    rig.Set(buffers.emplace_back(rig.allocator, size).Host(kWrite), i);
  }
  std::atomic<bool> done = false;
  const std::string errors = InThreads(4, [&](int thread) {
    std::mt19937 random(thread);
    const std::shared_ptr<void> stop(nullptr, [&](void*) { done = true; });
    for (int i = 0; thread == 0 ? i < 40 : !done; ++i) {
      MirroredBuffer& buffer = buffers[random() % buffers.size()];
      if (thread == 0) {
        const Buffer large(rig.allocator, 24 * size, MemoryKind::kDevice,
                           i % 2);
      } else if (thread == 1) {
        buffer.MoveTo(i % 2);
      } else {
        buffer.Device(kReadWrite).End();
      }
      std::this_thread::yield();
    }
  });
  CHECK_THAT(errors, SaysNothing());
  for (int i = 0; i < 96; ++i) CHECK(rig.AllAre(buffers[i].Host(kRead), i));
}

TEST_CASE("a lease waits for another thread's", "[threads]") {
  Rig rig;
  MirroredBuffer buffer(rig.allocator, 64);
  Lease writing = buffer.Device(kReadWrite);
  std::promise<void> asked;
  std::once_flag once;
  // A lease resolves its stream just before it waits.
  rig.sim->SetHook(
      [&](Call) { std::call_once(once, [&] { asked.set_value(); }); });
  auto reader = std::async(std::launch::async, [&] {
    return rig.AllAre(buffer.Host(kRead, LegacyStream()), 5);
  });
  asked.get_future().wait();
  rig.Add(writing, 5, nullptr);
  writing.End();
  CHECK(reader.get());
  rig.sim->SetHook(nullptr);
}

}  // namespace
}  // namespace cucache
