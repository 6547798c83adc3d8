// Memory that moves between streams and threads.
#include <array>
#include <sstream>
#include <thread>

#include "test/hazards/rig.h"

namespace hazards {
namespace {

TEST_CASE("Busy memory serves another stream, in order", "[streams]") {
  ON_EVERY_SOURCE;
  const Form first = ANY_FORM;
  const Form second = ANY_FORM;
  CAPTURE(first, second);
  options.limit = kBytes;
  Rig rig(options);
  const User a(*rig, first);
  void* block = a.Churn(*rig);
  OnAnotherThread([&] { CHECK(User(*rig, second).Churn(*rig) == block); });
  // Only the streams were held up. Now the second and its thread are gone.
  CHECK(rig.sim.UnfinishedWork() == 2);
  CHECK(a.Churn(*rig) == block);
  CHECK(rig->GetStats().fences == 2);
}

TEST_CASE("A stream with a dead one's handle is another stream", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kStream);
  const int device = GENERATE(0, 1);
  options.limit = kBytes;
  Rig rig(options, {.devices = 2});
  std::optional<User> user(std::in_place, *rig, form);
  cudaStream_t handle = user->handle();
  user->Churn(*rig);
  user.reset();

  CUDA_OK(cudaSetDevice(device));
  user.emplace(*rig, form);
  REQUIRE(user->handle() == handle);
  CHECK(rig->DeviceOf(*user) == device);
  user->Churn(*rig);
  CHECK(rig->GetStats(device).fences == (device == 0 ? 1 : 0));
}

TEST_CASE("Dead streams' memory is taken without their handles", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kStream);
  options.limit = 125 * kBytes;
  Rig rig(options);
  const User survivor(*rig, form);
  {
    std::vector<User> users;
    std::vector<void*> blocks;
    for (int i = 0; i < 100; ++i) {
      const User& user = users.emplace_back(*rig, form);
      blocks.push_back(user.Write(rig->Malloc(kBytes, user)));
    }
    for (int i = 0; i < 100; ++i) rig->Free(blocks[i], users[i]);
  }
  survivor.Churn(*rig, 100 * kBytes);
  CHECK(rig->Trim() >= 100 * kBytes);
  std::ostringstream report;
  rig->PrintMemoryUsage(report);
  CHECK_THAT(report.str(), Says("400"));
}

TEST_CASE("A block outlives the stream that took it", "[streams]") {
  ON_EVERY_SOURCE;
  const Form taker = GENERATE(Form::kRaw, Form::kStream);
  const Form freer = ANY_FORM;
  CAPTURE(taker, freer);
  options.limit = kBytes;
  Rig rig(options);
  const User b(*rig, freer);
  void* block = nullptr;
  {
    const User a(*rig, taker);
    block = a.Write(rig->Malloc(kBytes, a));
    // Only a caller who names a raw stream and then another has to order them.
    if (taker == Form::kRaw && StreamRef{b} != StreamRef::ThreadDefault()) {
      CUDA_OK(cudaStreamSynchronize(a.handle()));
    }
  }
  rig->Free(block, b);
  b.Churn(*rig);
}

TEST_CASE("A block freed by another is in use by both", "[streams]") {
  ON_EVERY_SOURCE;
  const Form taker = GENERATE(Form::kStream, Form::kPerThread, Form::kNull);
  const Form freer = ANY_FORM;
  const bool taker_reuses = GENERATE(true, false);
  CAPTURE(taker, freer, taker_reuses);
  options.limit = kBytes;
  Rig rig(options);
  const User a(*rig, taker);
  void* block = a.Read(rig->Malloc(kBytes, a));
  OnAnotherThread([&] {
    const User b(*rig, freer);
    rig->Free(b.Read(block), b);
    if (!taker_reuses) CHECK(b.Churn(*rig) == block);
  });
  if (taker_reuses) CHECK(a.Churn(*rig) == block);
}

TEST_CASE("A recorded stream's work is waited for", "[streams]") {
  ON_EVERY_SOURCE;
  const Form owner = ANY_FORM;
  const Form reader = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  const bool trim = GENERATE(false, true);
  CAPTURE(owner, reader, trim);
  options.limit = kBytes;
  Rig rig(options);
  const User a(*rig, owner);
  const User b(*rig, reader);
  void* block = rig->Malloc(kBytes, a);
  OnAnotherThread([&] {
    rig->RecordStream(block, b);
    b.Read(block);  // Work up to the Free counts, not just up to the record.
  });
  rig->Free(block, a);
  if (trim) CHECK(rig->Trim() == kBytes);
  a.Churn(*rig);
}

TEST_CASE("Short-lived streams and threads strand nothing", "[memory]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kStream, Form::kPerThread);
  CAPTURE(form);
  Rig rig(options, {.junk_bytes = 0});
  const auto visit = [&] {
    const User user(*rig, form);
    user.Churn(*rig, 64 * kMiB);
    cudaStreamSynchronize(user.handle());
  };
  if (form == Form::kPerThread) {
    for (int i = 0; i < 200; ++i) OnAnotherThread(visit);
  } else {
    for (int i = 0; i < 10'000; ++i) visit();
  }
  CHECK(rig->GetStats().peak_held_bytes <= 80 * kMiB);
  CHECK(rig->GetStats().streams < 50);
  CHECK(rig.sim.LiveEvents() < 50);
}

TEST_CASE("Streams that cannot be identified share nothing", "[streams]") {
  ON_EVERY_SOURCE;
  options.limit = kBytes;
  Rig rig(options);
  const User a(*rig, Form::kRaw);
  const User b(*rig, Form::kRaw);
  void* block = a.Write(rig->Malloc(kBytes, a));
  rig.sim.FailCall(Call::kStreamId, Status::kInvalidValue, 1, 1000);
  rig->Free(block, a);
  CHECK_THROWS_WITH(rig->Malloc(kBytes, b), Says("identify the stream"));
  rig.sim.ClearFailures();
  CHECK(b.Churn(*rig) == block);
}

TEST_CASE("Work that no event could mark is waited for", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kStream);
  const Call call = GENERATE(Call::kCreateEvent, Call::kRecordEvent);
  options.limit = kBytes;
  Rig rig(options);
  rig.sim.FailCall(call, Status::kOutOfMemory);
  void* block = User(*rig, form).Churn(*rig);
  REQUIRE(rig.sim.InjectedFailures() == 1);
  CHECK(User(*rig, form).Churn(*rig) == block);
}

TEST_CASE("Synchronous calls keep cudaFree's guarantee", "[streams]") {
  ON_EVERY_SOURCE;
  options.wait_on_free = GENERATE(true, false);
  options.limit = kBytes;
  const StreamRef how =
      options.wait_on_free ? StreamRef() : StreamRef::Synchronous();
  Rig rig(options);
  const User named(*rig, Form::kStream);
  const User unnamed(*rig, Form::kRaw);
  for (int i = 0; i < 3; ++i) {
    named.Churn(*rig);
    void* block = rig->Malloc(kBytes, how);
    CHECK(rig.sim.UnfinishedWork() == 0);
    rig->Free(unnamed.Write(block), how);
    CHECK(rig.sim.UnfinishedWork() == 0);
  }
}

TEST_CASE("A synchronous block's default stream is protected", "[streams]") {
  ON_EVERY_SOURCE;
  const Form freer = ANY_FORM;
  options.limit = kBytes;
  Rig rig(options);
  void* block = User(*rig, Form::kPerThread)
                    .Write(rig->Malloc(kBytes, StreamRef::Synchronous()));
  OnAnotherThread([&] {
    const User user(*rig, freer);
    rig->Free(block, user);
    CHECK(user.Churn(*rig) == block);
  });
}

TEST_CASE("A hit on a promised stream makes no CUDA call", "[streams]") {
  ON_EVERY_SOURCE;
  const int devices = GENERATE(1, 2);
  options.device = GENERATE(cucache::kFirstDevice, cucache::kCurrentDevice);
  const bool with_stream = GENERATE(false, true);
  options.long_lived_streams = with_stream;
  CAPTURE(devices, options.device, with_stream);
  Rig rig(options, {.devices = devices});
  const Stream stream(*rig);
  const StreamRef ref = with_stream ? stream : StreamRef::ThreadDefault();
  const auto round = [&] {
    std::size_t pitch = 0;
    void* matrix = rig->MallocPitch(1000, 100, &pitch, ref);
    rig->Free(rig->Malloc(kBytes, ref), ref);
    rig->Free(matrix, ref);
  };
  round();
  round();
  rig.sim.ResetCounts();
  round();
  const bool asks =
      devices > 1 && options.device == cucache::kCurrentDevice && !with_stream;
  CHECK(rig.sim.TotalCalls() == (asks ? 2 : 0));
  CHECK(rig.sim.Calls(Call::kCurrentDevice) == rig.sim.TotalCalls());
}

TEST_CASE("A thread inside the driver holds up no hit", "[streams]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  const bool mapped = options.source == Source::kMapped;
  const Call stuck =
      std::array{mapped ? Call::kMap : Call::kAllocate, Call::kSynchronizeEvent,
                 mapped ? Call::kUnmap : Call::kRelease,
                 Call::kSynchronizeDevice}[GENERATE(0, 1, 2, 3)];
  CAPTURE(form, stuck);
  Rig rig(options);
  const User user(*rig, form);
  void* own = rig->Malloc(kBytes, user);

  std::promise<void> entered;
  std::promise<void> resume;
  std::atomic<bool> armed{true};
  rig.sim.SetHook([&](Call call) {
    if (call != stuck || !armed.exchange(false)) return;
    entered.set_value();
    resume.get_future().wait();
  });
  const std::jthread other([&] {
    const Stream stream(*rig);
    rig->Free(rig->Malloc(64 * kMiB, stream), stream);
    rig->Trim();
    rig->Free(rig->Malloc(256), StreamRef::Synchronous());
  });
  entered.get_future().wait();
  rig->Free(own, user);
  for (int i = 0; i < 10; ++i) CHECK(user.Churn(*rig) == own);
  CHECK(rig->GetStats().hits == 10);
  resume.set_value();
}

TEST_CASE("A Stream may outlive its allocator, or borrow a handle",
          "[streams]") {
  ON_EVERY_SOURCE;
  options.limit = kBytes;
  Rig rig(options);
  std::optional<Stream> stream;
  {
    CuMemoryAllocator other(options);
    stream.emplace(other);
    other.Free(other.Malloc(kBytes, *stream), *stream);
  }
  rig->Free(rig->Malloc(kBytes, *stream), *stream);

  const User raw(*rig, Form::kRaw);
  stream.emplace(*rig, raw.handle());
  rig->Free(raw.Write(rig->Malloc(kBytes, *stream)), *stream);
  stream.reset();
  User(*rig, Form::kStream).Churn(*rig);
  CUDA_OK(cudaStreamSynchronize(raw.handle()));
  CHECK_THROWS_AS(Stream(*rig, cudaStreamPerThread), cucache::InvalidArgument);
}

// Holds a stream up until it is told to go on, or a second has passed: the
// allocator may choose to wait, and the stand-in runs this only in a wait.
struct Delay {
  static void CUDART_CB Run(void* self) {
    static_cast<Delay*>(self)->go.wait_for(std::chrono::seconds(1));
  }
  std::promise<void> signal;
  std::future<void> go = signal.get_future();
};

// With no simulator controls, so that it means the same on a GPU.
TEST_CASE("A delayed copy reads its own bytes, not the next user's", "[gpu]") {
  ON_EVERY_SOURCE;
  const Form first = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  const Form second = GENERATE(Form::kStream, Form::kRaw, Form::kPerThread);
  CAPTURE(first, second);
  options.limit = kBytes;
  CuMemoryAllocator allocator(options);
  auto* seen = static_cast<unsigned char*>(
      allocator.Allocate({kBytes, 1, 0, MemoryKind::kPinned, -1, {}}));
  const User a(allocator, first);
  void* block = allocator.Malloc(kBytes, a);
  Delay delay;
  CUDA_OK(cudaMemsetAsync(block, 1, kBytes, a.handle()));
  CUDA_OK(cudaStreamSynchronize(a.handle()));
  CUDA_OK(cudaLaunchHostFunc(a.handle(), Delay::Run, &delay));
  CUDA_OK(cudaMemcpyAsync(seen, block, kBytes, cudaMemcpyDefault, a.handle()));
  allocator.Free(block, a);

  OnAnotherThread([&] {
    const User b(allocator, second);
    CHECK(allocator.Malloc(kBytes, b) == block);
    CUDA_OK(cudaMemsetAsync(block, 2, kBytes, b.handle()));
    // Long enough for a memset that follows nothing to run.
    if (!standin::Present()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    delay.signal.set_value();
    CUDA_OK(cudaStreamSynchronize(b.handle()));
    allocator.Free(block, b);
  });
  CUDA_OK(cudaStreamSynchronize(a.handle()));
  CHECK(std::string_view(reinterpret_cast<char*>(seen), kBytes)
            .find_first_not_of('\1') == std::string_view::npos);
  CHECK(allocator.Trim() == kBytes);
}

}  // namespace
}  // namespace hazards
