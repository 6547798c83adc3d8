// Several devices, errors and bad input.
#include <sstream>

#include "test/hazards/rig.h"

namespace hazards {
namespace {

int CurrentDevice() {
  int device = -1;
  CUDA_OK(cudaGetDevice(&device));
  return device;
}

template <typename Body>
Status StatusOf(Body body) {
  try {
    body();
    return Status::kSuccess;
  } catch (const DriverError& error) {
    return error.status();
  }
}

TEST_CASE("One thread uses two devices in turn", "[devices]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_FORM;
  options.device = cucache::kCurrentDevice;
  options.limit = kBytes;
  Rig rig(options, {.devices = 2});
  const User other(*rig, Form::kStream);
  for (int i = 0; i < 6; ++i) {
    CUDA_OK(cudaSetDevice(i % 2));
    User(*rig, form).Churn(*rig);
    other.Churn(*rig);
    CHECK(CurrentDevice() == i % 2);
  }
  CHECK(rig->GetStats(1).malloc_calls == 3);
}

TEST_CASE("A pinned block moves between devices' streams", "[devices]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_FORM;
  CAPTURE(form);
  options.device = 0;
  options.pinned_limit = kBytes;
  Rig rig(options, {.devices = 2});
  for (int i = 0; i < 4; ++i) {
    CUDA_OK(cudaSetDevice(i % 2));
    const User user(*rig, form);
    void* block = rig->Allocate({kBytes, 1, 0, MemoryKind::kPinned, 0, user});
    rig.sim.HostAccess(Simulator::Writes(block, kBytes));
    rig->Free(user.Read(block), user);
  }
  CHECK(rig.sim.Calls(Call::kAllocate) == 1);
}

TEST_CASE("Work on another device's stream is not lost sight of", "[devices]") {
  ON_EVERY_SOURCE;
  options.pinned_limit = kBytes;
  Rig rig(options, {.devices = 2});
  void* block = rig.Allocate(MemoryKind::kPinned, kBytes);
  CUDA_OK(cudaSetDevice(1));
  const User user(*rig, Form::kRaw);
  user.Read(block);
  SECTION("by a synchronous Free") {
    rig->Free(block, StreamRef::Synchronous());
    CHECK(rig.sim.UnfinishedWork() == 0);
  }
  SECTION("by a Free that cannot identify it") {
    rig.sim.FailCall(Call::kStreamId, Status::kUnknown);
    rig->Free(block, user);
  }
  SECTION("by a RecordStream that cannot identify it") {
    rig.sim.FailCall(Call::kStreamId, Status::kUnknown);
    rig->RecordStream(block, user);
    rig->Free(block);
  }
  SECTION("by a reset") { rig->BeforeDeviceReset(0); }
  SECTION("by the destructor") { return; }
  rig.sim.HostAccess(
      Simulator::Writes(rig.Allocate(MemoryKind::kPinned, kBytes), kBytes));
}

TEST_CASE("A device that the program never used gets no context", "[devices]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  options.device = cucache::kCurrentDevice;
  Rig rig(options, {.devices = 2});
  CUDA_OK(cudaSetDevice(1));
  const User user(*rig, form);
  void* block = user.Write(rig->Malloc(kBytes, user));
  void* pinned = rig.Allocate(MemoryKind::kPinned, kBytes, user);
  OnAnotherThread([&] {
    rig->Free(block, user);
    rig->Free(pinned, StreamRef::Synchronous());
    CHECK(rig->Trim() == 2 * kBytes);
    std::ostringstream report;
    rig->PrintMemoryUsage(report);
    CHECK(rig->GetStats().held_bytes == 0);
  });
  CHECK_FALSE(rig.sim.HasContext(0));
  CHECK(CurrentDevice() == 1);
}

TEST_CASE("Free finds the device from the pointer", "[devices]") {
  ON_EVERY_SOURCE;
  options.device = cucache::kCurrentDevice;
  Rig rig(options, {.devices = 2});
  User(*rig, Form::kPerThread).Churn(*rig);
  void* block = OnAnotherThread([&] {
    CUDA_OK(cudaSetDevice(1));
    return User(*rig, Form::kPerThread).Write(rig->Malloc(kBytes));
  });
  CHECK(rig->GetStats(1).in_use_bytes == kBytes);
  rig->Free(block);
  CHECK(rig->GetStats(1).in_use_bytes == 0);
  // Nothing is released, or unmapped, under device 1's work.
  CHECK(rig->Trim() == 2 * kBytes);
  CHECK(CurrentDevice() == 0);
}

TEST_CASE("Each device has its own limit and statistics", "[devices]") {
  ON_EVERY_SOURCE;
  options.limit = 2 * kBytes;
  Rig rig(options, {.devices = 2});
  const Stream a(*rig, 0);
  const Stream b(*rig, 1);
  rig->Malloc(2 * kBytes, a);
  CHECK_THROWS_AS(rig->Malloc(kBytes, a), OutOfMemory);
  CHECK(rig->FindBlock(rig->Malloc(kBytes, b))->device == 1);
  CHECK_FALSE(rig->CanAllocate(kBytes, 0));
  CHECK(rig->CanAllocate(kBytes, 1));
  for (const int device : {0, 1}) {
    CHECK(rig->GetStats(device).in_use_bytes == (2 - device) * kBytes);
    CHECK(rig->GetStats(device).held_bytes == rig.sim.HeldBytes(device));
  }
  CHECK_THROWS_WITH(Stream(*rig, 2), Says("no device 2"));
}

TEST_CASE("Nothing from before a device's reset reaches CUDA", "[devices]") {
  ON_EVERY_SOURCE;
  options.limit = 2 * kBytes;
  Rig rig(options);
  std::optional<User> old(std::in_place, *rig, Form::kStream);
  const User user(*rig, Form::kPerThread);
  void* live = user.Write(rig->Malloc(kBytes));
  for (int i = 0; i < 2; ++i) {
    old->Churn(*rig);
    User(*rig, Form::kRaw).Churn(*rig);
    user.Churn(*rig);
  }
  rig->BeforeDeviceReset();
  CHECK(rig.sim.LiveAllocations() + rig.sim.LiveEvents() == 0);
  CUDA_OK(cudaDeviceReset());
  CHECK_THROWS_AS(rig->Free(live), cucache::BadPointer);

  // The new stream gets the old one's handle, which must not be destroyed.
  const User fresh(*rig, Form::kStream);
  old.reset();
  for (int i = 0; i < 2; ++i) {
    user.Churn(*rig, 2 * kBytes);
    fresh.Churn(*rig, 2 * kBytes);
  }
  CHECK(rig->GetStats().held_bytes == rig.sim.HeldBytes());
}

TEST_CASE("Running out leaves no error for the next kernel", "[errors]") {
  ON_EVERY_SOURCE;
  options.memory_factor = 100;
  Rig rig(options, {.capacity = 16 * kMiB});
  const User user(*rig, Form::kPerThread);
  user.Churn(*rig, 8 * kMiB);
  rig.sim.FailCall(options.source == Source::kMapped ? Call::kCreatePhysical
                                                     : Call::kAllocate,
                   Status::kOutOfMemory);
  rig->Malloc(12 * kMiB);
  CHECK(rig.sim.InjectedFailures() == 1);
  CUDA_OK(cudaPeekAtLastError());
  CHECK_THROWS_AS(rig->Malloc(12 * kMiB), OutOfMemory);
  CUDA_OK(cudaPeekAtLastError());
}

TEST_CASE("The user's pending error stays, and a fault is named", "[errors]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_FORM;
  Rig rig(options);
  const User user(*rig, form);
  user.Churn(*rig);
  REQUIRE(cudaSetDevice(7) == cudaErrorInvalidDevice);
  user.Churn(*rig);
  user.Churn(*rig, 64 * kMiB);
  User(*rig, Form::kStream).Churn(*rig, 64 * kMiB);
  rig->Trim();
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);

  void* block = rig->Malloc(kBytes, user);
  rig.sim.SetStickyError(Status::kIllegalAddress);
  CHECK(StatusOf([&] { rig->Malloc(kGiB, user); }) == Status::kIllegalAddress);
  rig->Free(block, user);
  CHECK(rig->GetStats().in_use_bytes == 0);
  rig.sim.ClearFailures();
}

TEST_CASE("Huge and empty requests change nothing", "[errors]") {
  ON_EVERY_SOURCE;
  const MemoryKind kind =
      GENERATE(MemoryKind::kDevice, MemoryKind::kPinned, MemoryKind::kManaged);
  Rig rig(options);
  std::size_t pitch = 0;
  const auto allocate = [&](std::size_t bytes, std::size_t rows) {
    return rig->Allocate({bytes, rows, 0, kind, -1, {}}, &pitch);
  };
  rig->Free(allocate(kBytes, 2));
  const cucache::CuAllocatorStats before = rig->GetStats(0, kind);
  rig.sim.ResetCounts();

  using cucache::SizeOverflow;
  CHECK_THROWS_AS(rig->Malloc(SIZE_MAX - 3), SizeOverflow);
  CHECK_THROWS_AS(allocate(SIZE_MAX - 3, 1), SizeOverflow);
  CHECK_THROWS_AS(allocate(8 * kGiB, 2 * kGiB), SizeOverflow);
  CHECK_THROWS_AS(allocate(SIZE_MAX, 1), SizeOverflow);
  CHECK_THROWS_AS(allocate(1, std::size_t{1} << 46), SizeOverflow);
  CHECK(rig->Malloc(0) == nullptr);
  CHECK(allocate(0, 1) == nullptr);
  CHECK(allocate(0, 5) == nullptr);
  CHECK(allocate(5, 0) == nullptr);
  rig->Free(nullptr);

  const cucache::CuAllocatorStats after = rig->GetStats(0, kind);
  CHECK(after.malloc_calls == before.malloc_calls);
  CHECK(after.free_calls == before.free_calls);
  CHECK(after.cached_bytes == before.cached_bytes);
  CHECK(rig.sim.TotalCalls() == rig.sim.Calls(Call::kOther));
}

TEST_CASE("A bad Free is diagnosed and changes nothing", "[errors]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  Rig rig(options);
  const User user(*rig, form);
  auto* live = static_cast<char*>(rig->Malloc(kBytes, user));
  void* freed = user.Churn(*rig);
  int foreign = 0;
  CHECK_THROWS_WITH(rig->Free(freed, user), Says("double free"));
  CHECK_THROWS_WITH(rig->Free(live + 256, user), Says("interior"));
  CHECK_THROWS_WITH(rig->Free(&foreign, user), Says("foreign"));
  CHECK_THROWS_AS(rig->RecordStream(freed, user), cucache::BadPointer);
  CHECK(rig->GetStats().free_calls == 1);
  CHECK(rig->GetStats().in_use_bytes == kBytes);
  OnAnotherThread([&] {
    void* one = rig->Malloc(kBytes);
    CHECK(rig->Malloc(kBytes) != one);
  });
}

TEST_CASE("Free never asks the device for memory", "[errors]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_FORM;
  Rig rig(options);
  const User user(*rig, form);
  std::vector<void*> blocks;
  for (std::size_t i = 1; i < 40; ++i) blocks.push_back(rig->Malloc(i << 17));
  rig.sim.ResetCounts();
  for (void* block : blocks) rig->Free(block, user);
  CHECK(rig.sim.DriverCalls() == 0);
}

TEST_CASE("An alignment is honoured or refused", "[errors]") {
  ON_EVERY_SOURCE;
  const MemoryKind kind = GENERATE(MemoryKind::kDevice, MemoryKind::kPinned);
  Rig rig(options, {.junk_bytes = 0});
  const User user(*rig, Form::kPerThread);
  for (const std::size_t bytes : {std::size_t{300}, kMiB + 256, kBytes}) {
    for (const std::size_t alignment :
         {std::size_t{1}, std::size_t{32}, std::size_t{256}, std::size_t{4096},
          2 * kMiB, 64 * kMiB}) {
      CAPTURE(bytes, alignment);
      rig.Allocate(kind, bytes + 256);
      rig->Free(rig.Allocate(kind, bytes));
      void* block = rig->Allocate({bytes, 1, alignment, kind, -1, {}});
      CHECK(reinterpret_cast<std::uintptr_t>(block) %
                std::max(alignment, cucache::kMinAlignment) ==
            0);
      rig->Free(user.Write(block, bytes));
    }
  }
  for (const std::size_t bad : {std::size_t{3}, std::size_t{768}, 2 * kGiB}) {
    CHECK_THROWS_WITH(rig->Allocate({256, 1, bad, kind, -1, {}}),
                      Says("alignment"));
  }
}

}  // namespace
}  // namespace hazards
