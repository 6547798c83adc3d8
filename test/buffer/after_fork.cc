// A child made by fork must never wait for a lock that another thread held.
// Each scenario forks again and again while other threads are at work.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cucache/buffer.h"
#include "cucache/context.h"
#include "cucache/cub.h"
#include "cucache/simulator.h"
#include "cucache/tag.h"
#include "test/support/fork_during.h"

namespace {

using cucache::Access;
using cucache::MirroredBuffer;

constexpr std::size_t kBytes = 4096;
constexpr cucache::MirrorOptions kPageable{-1, false};

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", what);
  _exit(1);
}

bool BlamesTheFork(const std::function<void()>& call) {
  try {
    call();
    return false;
  } catch (const cucache::DriverError& error) {
    return std::strstr(error.what(), "fork") != nullptr;
  }
}

void InChild(const char* what, const std::function<void()>& body) {
  Expect(CompletesInChild(body), what);
}

void ForkDuring(const std::function<void()>& work, const char* what,
                const std::function<void()>& in_child) {
  ::ForkDuring(work, [&] { InChild(what, in_child); });
}

void ChildDestroysWhatOthersUse() {
  std::optional<MirroredBuffer> mine(kBytes);
  std::optional<MirroredBuffer> shared(kBytes);
  cucache::Buffer buffer(kBytes);
  cucache::Lease of_mirror = mine->Device(Access::kWrite);
  cucache::Lease of_buffer = buffer.Device(Access::kRead);
  ForkDuring(
      [&] {
        MirroredBuffer(kBytes).Device(Access::kRead).End();
        shared->Device(Access::kReadWrite).End();
        buffer.Clear();
      },
      "a child destroys buffers and leases",
      [&] {
        Expect(BlamesTheFork([&] { shared->Prefetch(); }) &&
                   BlamesTheFork([&] { shared->Evict(); }) &&
                   BlamesTheFork([&] { buffer.Clear(); }),
               "the device is refused");
        cucache::GetTraffic(0, cucache::MemoryKind::kDevice);
        of_mirror.End();
        of_buffer.End();
        mine.reset();
        shared.reset();
        buffer = {};
      });
}

void ChildMakesItsOwnAllocator() {
  ForkDuring([] { MirroredBuffer(kBytes).Prefetch(); },
             "a child uses buffers of a new allocator",
             [] {
               cucache::CuMemoryAllocator own;  // On the parent's simulator.
               MirroredBuffer buffer(own, kBytes);
               *buffer.Host(Access::kWrite).as<int>() = 7;
               buffer.Device(Access::kReadWrite).End();
               Expect(*buffer.Host(Access::kRead).as<int>() == 7,
                      "the bytes come back");
             });
}

void ChildNamesATag() {
  int tags = 0;
  ForkDuring(
      [&] { const cucache::TagScope tag(std::to_string(++tags % 1000)); },
      "a child names a tag", [] { const cucache::TagScope tag("child"); });
}

void ChildReadsTheHostCopy() {
  MirroredBuffer idle(kBytes, kPageable);
  *idle.Host(Access::kWrite).as<int>() = 7;
  MirroredBuffer leased(kBytes, kPageable);
  cucache::Lease others;
  std::thread([&] { others = leased.Host(Access::kWrite); }).join();
  InChild("a child reads a host copy", [&] {
    Expect(*idle.Host(Access::kRead).as<int>() == 7, "it has the bytes");
    Expect(BlamesTheFork([&] { leased.Host(Access::kRead).End(); }),
           "another thread's lease is not waited for");
  });
}

void ChildMeetsAHeldLock() {
  const auto sim = std::make_shared<cucache::Simulator>();
  cucache::CuAllocatorOptions options;
  options.driver = sim;
  cucache::CuMemoryAllocator allocator(options);
  std::optional<MirroredBuffer> buffer(std::in_place, allocator, kBytes);
  buffer->Device(Access::kWrite).End();

  // The download is made under the buffer's lock, and stops here.
  std::promise<void> copying;
  std::promise<void> forked;
  sim->SetHook([&](cucache::Simulator::Call call) {
    if (call != cucache::Simulator::Call::kCopy) return;
    copying.set_value();
    forked.get_future().wait();
  });
  std::thread other([&] { buffer->Host(Access::kRead).End(); });
  copying.get_future().wait();
  InChild("a child meets a buffer's lock", [&] {
    Expect(BlamesTheFork([&] { buffer->state(); }), "it is not waited for");
    buffer.reset();
  });
  forked.set_value();
  other.join();
}

void ChildUsesAContext() {
  std::optional<cucache::Context> context(
      cucache::Context::FromCurrentDevice());
  ForkDuring([&] { context->BindRoundRobin(); }, "a child uses a Context",
             [&] {
               BlamesTheFork([&] { context->Bind(); });  // Or it succeeds.
               context.reset();
             });
}

void ChildFreesThroughCub() {
  cucache::CachingDeviceAllocator cub;
  const cucache::Stream stream;
  // More blocks than it has slots for, so that its lock comes into use.
  std::vector<void*> blocks(2000);
  for (void*& block : blocks) cub.DeviceAllocate(&block, 256, stream.handle());
  ForkDuring(
      [&] {
        void* block = nullptr;
        cub.DeviceAllocate(&block, 256, stream.handle());
        cub.DeviceFree(block);
      },
      "a child frees through the CUB adapter",
      [&] { cub.DeviceFree(blocks.back()); });
  for (void* block : blocks) cub.DeviceFree(block);
}

}  // namespace

int main() {
  ChildNamesATag();  // Before there is any allocator.
  ChildMeetsAHeldLock();
  ChildDestroysWhatOthersUse();
  ChildMakesItsOwnAllocator();
  ChildReadsTheHostCopy();
  ChildUsesAContext();
  ChildFreesThroughCub();
}
