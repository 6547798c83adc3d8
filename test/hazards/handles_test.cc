// Calls with a cudaStream_t, on a thread that has made some already and so
// takes the short paths.
#include "cucache/graph.h"
#include "test/hazards/rig.h"

namespace hazards {
namespace {

#define ANY_HANDLE GENERATE(Form::kRaw, Form::kPerThreadHandle, Form::kNull)

// Binds the thread, makes all the events that the stream will need, and returns
// the block that is left in its cache.
void* Warm(CuMemoryAllocator& allocator, const User& user) {
  for (int i = 0; i < 4; ++i) user.Churn(allocator);
  return user.Churn(allocator);
}

int DeviceOf(Rig& rig, const void* block) {
  return rig->FindBlock(block).value().device;
}

TEST_CASE("A hit on a handle makes the documented calls", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kPerThreadHandle, Form::kLegacy);
  CAPTURE(form);
  Rig rig(options);
  const User user(*rig, form);
  const std::uint64_t created = form == Form::kRaw;
  const std::uint64_t can_capture = form != Form::kLegacy;
  const auto check = [&](std::uint64_t records, bool asks_of_reset = false) {
    CHECK(rig.sim.Calls(Call::kQueryCapture) == can_capture);
    CHECK(rig.sim.Calls(Call::kStreamId) == created);
    CHECK(rig.sim.Calls(Call::kRecordEvent) == records);
    CHECK(rig.sim.TotalCalls() ==
          can_capture + created + records + asks_of_reset);
    rig.sim.ResetCounts();
  };
  for (int i = 0; i < 5; ++i) {
    rig->Free(rig->Malloc(kBytes, user.handle()), user.handle());
  }
  rig.sim.ResetCounts();
  void* block = rig->Malloc(kBytes, user.handle());
  check(0, form == Form::kPerThreadHandle);
  rig->Free(block, user.handle());
  check(created);

  // What the short path has asked, the general one does not ask again.
  block = rig->Malloc(64 * kMiB, user.handle());
  CHECK(rig.sim.Calls(Call::kStreamId) == created);
  rig->RecordStream(block, {});
  rig.sim.ResetCounts();
  rig->Free(block, user.handle());
  CHECK(rig.sim.Calls(Call::kStreamId) == created);
}

TEST_CASE("A warm handle's latest work is what others follow", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  const Call broken =
      GENERATE(Call::kOther, Call::kQueryCapture, Call::kRecordEvent);
  CAPTURE(form, broken);
  options.limit = kBytes;
  Rig rig(options);
  const User user(*rig, form);
  Warm(*rig, user);
  rig.sim.FinishWork();
  void* block = user.Write(rig->Malloc(kBytes, user));
  if (broken != Call::kOther) rig.sim.FailCall(broken, Status::kUnknown, 1, 9);
  rig->Free(block, user);
  rig.sim.ClearFailures();
  CHECK(User(*rig, Form::kRaw).Churn(*rig) == block);
}

TEST_CASE("A stream's lane may go while Free marks the stream", "[streams]") {
  ON_EVERY_SOURCE;
  options.limit = kBytes;
  Rig rig(options);
  const User user(*rig, Form::kRaw);
  void* block = user.Write(rig->Malloc(kBytes, user));
  std::optional<std::size_t> lanes;
  rig.sim.SetHook([&](Call call) {
    if (call != Call::kRecordEvent || lanes) return;
    lanes = OnAnotherThread([&] {
      rig->Trim();
      return rig->GetStats().streams;
    });
  });
  rig->Free(block, user);
  CHECK(lanes == 0);
  CHECK(User(*rig, Form::kRaw).Churn(*rig) == block);
  CHECK(user.Churn(*rig) == block);
}

TEST_CASE("A warm handle gives the host no busy memory", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  const MemoryKind kind = GENERATE(MemoryKind::kPinned, MemoryKind::kManaged);
  options.pinned_limit = options.managed_limit = kBytes;
  Rig rig(options);
  const User user(*rig, form);
  Warm(*rig, user);
  for (int i = 0; i < 3; ++i) {
    void* block = rig.Allocate(kind, kBytes, user);
    rig.sim.HostAccess(Simulator::Writes(block, kBytes));
    rig->Free(user.Read(block), user);
    user.Churn(*rig);
  }
  CHECK(rig->GetStats(0, kind).free_calls == 3);
}

TEST_CASE("A handle is bound to one allocator at a time", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  Rig rig(options);
  const User user(*rig, form);
  void* cached = Warm(*rig, user);
  {
    CuMemoryAllocator other(options);
    void* block = other.Malloc(kBytes, user);
    CHECK(other.Owns(block));
    CHECK_THROWS_AS(rig->Free(block, user), cucache::BadPointer);
    other.Free(block, user);
  }
  CHECK(user.Churn(*rig) == cached);
  rig->SetOptions(options);
  user.Churn(*rig);
  CHECK(rig->GetStats().malloc_calls == 1);
}

TEST_CASE("A default handle follows the current device", "[devices]") {
  ON_SOURCES(Source::kSegments, Source::kDirect);
  const Form form = GENERATE(Form::kPerThreadHandle, Form::kNull);
  // Without the type, Catch 2 would keep a reference to the temporary 0.
  options.device = GENERATE(as<int>{}, cucache::kFirstDevice, 0);
  options.limit = kBytes;
  Rig rig(options, {.devices = 2});
  const User first(*rig, form);
  void* block = Warm(*rig, first);
  CUDA_OK(cudaSetDevice(1));
  CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
  const User second(*rig, form);

  SECTION("in Malloc") {
    CHECK(DeviceOf(rig, rig->Malloc(kBytes, second)) == 1);
  }
  SECTION("in a request for the other's memory") {
    second.Write(rig->Allocate({kBytes, 1, 0, MemoryKind::kDevice, 0, second}));
  }
  SECTION("in Free") {
    CUDA_OK(cudaSetDevice(0));
    REQUIRE(rig->Malloc(kBytes, first) == block);
    rig.sim.FinishWork();
    CUDA_OK(cudaDeviceSynchronize());
    CUDA_OK(cudaSetDevice(1));
    rig->Free(second.Write(block), second);
    CUDA_OK(cudaSetDevice(0));
    CHECK(first.Churn(*rig) == block);
  }
}

TEST_CASE("A request's device outranks its stream's, for that request alone",
          "[devices]") {
  ON_EVERY_SOURCE;
  Rig rig(options, {.devices = 2});
  const User user(*rig, Form::kRaw);
  Warm(*rig, user);
  for (const int device : {1, 1, -1, 1, 0, -1}) {
    CAPTURE(device);
    void* block =
        rig->Allocate({kBytes, 1, 0, MemoryKind::kDevice, device, user});
    CHECK(DeviceOf(rig, block) == (device == 1 ? 1 : 0));
    rig->Free(block, user);
  }
}

TEST_CASE("Hits on a handle give a thread no context", "[devices]") {
  ON_EVERY_SOURCE;
  Rig rig(options, {.devices = 2});
  CUDA_OK(cudaSetDevice(1));
  const User user(*rig, Form::kRaw);
  OnAnotherThread([&] { Warm(*rig, user); });
  CHECK(rig->GetStats(1).hits == 4);
  CHECK_FALSE(rig.sim.HasContext(0));
}

TEST_CASE("A warm handle gets nothing from before a reset", "[devices]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  options.limit = kBytes;
  Rig rig(options);
  Warm(*rig, User(*rig, form));
  rig->BeforeDeviceReset();
  CUDA_OK(cudaDeviceReset());
  void* block = Warm(*rig, User(*rig, form));
  CHECK(User(*rig, Form::kStream).Churn(*rig) == block);
}

TEST_CASE("With no scope, a warm handle's capture is noticed", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  CAPTURE(form);
  Rig rig(options, {.devices = 2});
  void* block = rig->Malloc(kBytes, User(*rig, form));
  // The capture need not be on the block's device.
  CUDA_OK(cudaSetDevice(GENERATE(0, 1)));
  const User user(*rig, form);
  void* own = rig->Malloc(kBytes, user);
  Warm(*rig, user);
  CUDA_OK(cudaStreamBeginCapture(user.handle(), cudaStreamCaptureModeGlobal));
  for (const int device : {-1, 0}) {
    rig->Free(rig->Allocate({kBytes, 1, 0, MemoryKind::kDevice, device, user}),
              user);
  }
  rig->Free(own, user);
  rig->Free(block, user);
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaStreamEndCapture(user.handle(), &graph));
  const auto kept = [&] {
    return rig->GetStats(0).graph_bytes + rig->GetStats(1).graph_bytes;
  };
  CHECK(kept() >= 3 * kBytes);
  CHECK(user.Churn(*rig) != own);
  CUDA_OK(cudaGraphDestroy(graph));
  CHECK(kept() == 0);
}

TEST_CASE("A scope keeps the blocks of a warm handle", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = ANY_HANDLE;
  CAPTURE(form);
  Rig rig(options);
  const User user(*rig, form);
  void* freed_within = rig->Malloc(kBytes, user);
  Warm(*rig, user);
  cucache::GraphScope scope(*rig);
  void* taken_within = rig->Malloc(kBytes, user);
  rig->Free(freed_within, user);
  scope.Close();
  rig->Free(taken_within, user);
  CHECK(rig->GetStats().graph_bytes == 2 * kBytes);
}

}  // namespace
}  // namespace hazards
