// What a program does without telling: captures, peers and resets.
#include "test/hazards/graph.h"

namespace hazards {
namespace {

TEST_CASE("A graph owns its blocks until it and its launches have gone",
          "[unannounced]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw, Form::kPerThreadHandle);
  const bool scoped = GENERATE(false, true);
  CAPTURE(form, scoped);
  options.limit = 2 * kBytes;
  Rig rig(options);
  const User user(*rig, form);
  const User launcher(*rig, Form::kRaw);
  user.Churn(*rig);
  user.Churn(*rig);  // So that the capture's Malloc could be a hit.

  std::optional<cucache::GraphScope> scope;
  if (scoped) scope.emplace(*rig);
  std::optional<Graph> graph(user);
  void* kept = user.Churn(*rig);
  CHECK(user.Churn(*rig) == kept);
  graph->End();
  scope.reset();

  graph->Launch(launcher);
  CHECK(user.Churn(*rig) != kept);
  rig->Trim();
  CHECK_THROWS_AS(rig->Malloc(2 * kBytes, user), OutOfMemory);
  graph->Launch(launcher);
  graph.reset();
  CHECK(rig->GetStats().graph_bytes == kBytes);
  user.Churn(*rig, 2 * kBytes);
  CHECK(rig->GetStats().graph_bytes == 0);
}

TEST_CASE("Graphs that free an older block keep nothing for good",
          "[unannounced]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw);
  Rig rig(options);
  const User user(*rig, form);
  for (int i = 0; i < 20; ++i) {
    void* older = rig->Malloc(kBytes, user);
    Graph graph(user);
    // A Stream's Free asks nothing, until a Malloc has found the capture.
    if (form == Form::kStream) user.Churn(*rig, 256);
    rig->Free(user.Write(older), user);
    graph.End();
    CHECK(rig->GetStats().graph_bytes >= kBytes);
  }
  CHECK(rig->GetStats().peak_held_bytes <= 8 * kBytes);
  rig->Trim();
  CHECK(rig.sim.HeldBytes() == 0);
}

TEST_CASE("A scope's promise and its pool do not cover another thread's graph",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User theirs(*rig, Form::kRaw);
  cucache::GraphScope scope(*rig);
  Graph graph(theirs, cudaStreamCaptureModeRelaxed);
  void* kept = OnAnotherThread([&] { return theirs.Churn(*rig); });
  graph.End();
  scope.Release();
  graph.Launch(theirs);
  CHECK(User(*rig, Form::kRaw).Churn(*rig) != kept);
  CHECK(rig->GetStats().graph_bytes == kBytes);
}

TEST_CASE("A scope leaves a block with no stream to a Stream's graph",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User user(*rig, Form::kStream);
  std::optional<cucache::GraphScope> scope(*rig);
  Graph graph(user);
  rig->Free(user.Write(rig->Malloc(kBytes)));
  graph.End();
  scope.reset();
  CHECK(rig->GetStats().graph_bytes == kBytes);
}

TEST_CASE("A capture keeps nothing if it is ruined, and gets nothing untold",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User user(*rig, Form::kRaw);
  Graph graph(user);
  rig.sim.FailCall(Call::kAttachToCapture, Status::kUnknown, 1, 2);
  CHECK_THROWS_AS(rig->Malloc(kBytes, user), DriverError);
  user.Churn(*rig);
  CHECK(cudaStreamSynchronize(user.handle()) != cudaSuccess);
  rig->Free(rig->Malloc(kBytes, user), user);
  CHECK(graph.Ruined());
  rig->Trim();
  CHECK(rig.sim.HeldBytes() == 0);
}

TEST_CASE("A call with no stream ruins a capture just where CUDA's would",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  const auto mode =
      GENERATE(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
               cudaStreamCaptureModeRelaxed);
  // One is blocking, and the other is known from a call that names it.
  const Form form = GENERATE(Form::kPerThreadHandle, Form::kRaw);
  const bool frees = GENERATE(false, true);
  CAPTURE(mode, form, frees);
  Rig rig(options);
  const User user(*rig, form);
  void* older = rig->Malloc(kBytes);
  void* theirs = rig->Malloc(kBytes);
  rig->Malloc(kGiB);  // So that no wait is due.
  const bool refused = mode != cudaStreamCaptureModeRelaxed;

  Graph graph(user, mode);
  if (form == Form::kRaw) user.Churn(*rig);
  OnAnotherThread([&] { rig->Free(theirs); });
  user.Write(older);
  if (frees) {
    rig->Free(older);
  } else if (refused) {
    CHECK_THROWS_WITH(rig->Malloc(kBytes, StreamRef::Deferred()),
                      Says("name the stream"));
  } else {
    rig->Malloc(kBytes, StreamRef::Deferred());
  }
  CHECK(graph.Ruined() == refused);
  CHECK_NOTHROW(rig->Free(rig->Malloc(256, StreamRef::Deferred())));
}

TEST_CASE("A capture holds up no other device", "[unannounced]") {
  ON_EVERY_SOURCE;
  options.device = cucache::kCurrentDevice;
  Rig rig(options, {.devices = 2, .peer_access = false});
  const User user(*rig, Form::kRaw);
  const cucache::GraphScope scope(*rig);
  Graph graph(user, cudaStreamCaptureModeThreadLocal);
  OnAnotherThread([&] {
    CUDA_OK(cudaSetDevice(1));
    void* block = User(*rig, Form::kRaw).Write(rig->Malloc(kBytes));
    rig->Free(block, StreamRef::Synchronous());
    CHECK(rig.sim.UnfinishedWork() == 0);
    CHECK(rig->Trim() >= kBytes);
  });
  graph.End();
}

TEST_CASE("Beside a capture, a waiting free still covers the thread's own work",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User user(*rig, Form::kStream);
  Graph graph(user, cudaStreamCaptureModeThreadLocal);
  OnAnotherThread([&] {
    void* block = User(*rig, Form::kLegacy).Write(rig->Malloc(kBytes));
    rig->Free(block, StreamRef::Synchronous());
    CHECK(rig.sim.UnfinishedWork() == 0);
  });
  graph.End();
}

TEST_CASE("A free covers a peer that nobody announced, and no other device",
          "[unannounced]") {
  ON_SOURCES(Source::kSegments, Source::kDirect);
  const StreamRef order = GENERATE(StreamRef(), StreamRef::Synchronous());
  const bool observed = GENERATE(false, true);
  options.limit = kBytes;
  options.device = 0;
  Rig rig(options, {.devices = 3});
  rig->Free(rig->Malloc(kBytes, order), order);
  void* block = rig->Malloc(kBytes, order);

  CUDA_OK(cudaSetDevice(2));
  REQUIRE(rig.sim.Launch(2, nullptr, {}) == Status::kSuccess);
  CUDA_OK(cudaSetDevice(1));
  CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
  User(*rig, Form::kRaw).Read(block);
  CUDA_OK(cudaSetDevice(0));
  rig->Free(block, order);
  if (observed) {
    rig->ObserveDeviceWait(
        [] { return cudaDeviceSynchronize() == cudaSuccess; });
  }
  CHECK(User(*rig, Form::kRaw).Write(rig->Malloc(kBytes, order)) == block);
  CUDA_OK(cudaDeviceSynchronize());
  CHECK(rig.sim.UnfinishedWork() == 1);
}

TEST_CASE("A reset that nobody announced is noticed", "[unannounced]") {
  ON_EVERY_SOURCE;
  enum Next { kNoStream, kWaiting, kNull, kRaw, kStream, kTrim, kEnd };
  const Next next =
      GENERATE(kNoStream, kWaiting, kNull, kRaw, kStream, kTrim, kEnd);
  CAPTURE(next);
  void* theirs = nullptr;
  Rig rig(options);
  std::optional<CuMemoryAllocator> other(options);
  {
    const User before(*rig, Form::kStream);
    for (const Form form : {Form::kNull, Form::kRaw, Form::kLegacy}) {
      before.Churn(*rig);
      User(*rig, form).Churn(*rig);
    }
    rig->Free(rig->Malloc(kBytes), StreamRef::Synchronous());
    rig->Free(rig.Allocate(MemoryKind::kPinned, kBytes));
    other->Malloc(kBytes);
    CUDA_OK(cudaDeviceReset());
  }
  // It gets an address that a pool had, as a library's memory would.
  CUDA_OK(cudaMalloc(&theirs, kBytes));
  User(*rig, Form::kLegacy).Write(theirs);

  if (next == kNoStream || next == kWaiting) {
    const StreamRef order =
        next == kWaiting ? StreamRef::Synchronous() : StreamRef();
    rig->Free(User(*rig, Form::kRaw).Write(rig->Malloc(kBytes, order)), order);
  } else if (next == kTrim) {
    rig->Trim();
  } else if (next != kEnd) {
    User(*rig, next == kNull  ? Form::kNull
               : next == kRaw ? Form::kRaw
                              : Form::kStream)
        .Churn(*rig);
  }
  other.reset();
  CUDA_OK(cudaDeviceSynchronize());
  CUDA_OK(cudaFree(theirs));
}

TEST_CASE("A free in a capture covers the work from before the capture",
          "[unannounced]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kRaw, Form::kPerThreadHandle);
  const bool ruined = GENERATE(false, true);
  CAPTURE(form, ruined);
  options.limit = kBytes;
  Rig rig(options);
  const User user(*rig, form);
  const User next(*rig, Form::kRaw);
  const StreamRef order = form == Form::kRaw ? user : StreamRef::Synchronous();
  // Only a program that has a graph is asked about its default stream.
  const User earlier(*rig, Form::kRaw);
  Graph known(earlier);
  rig->Free(rig.Allocate(MemoryKind::kPinned, 256, earlier), earlier);
  known.End();

  void* block = user.Write(rig->Malloc(kBytes, order));
  {
    Graph graph(user);
    if (ruined) CHECK(cudaStreamSynchronize(user.handle()) != cudaSuccess);
    rig->Free(block, order);
    CHECK(graph.Ruined() == ruined);  // It is never launched.
  }
  next.Churn(*rig);
}

TEST_CASE("A Stream that joins a capture late frees into its graph",
          "[unannounced]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User first(*rig, Form::kStream);
  const User late(*rig, Form::kStream);
  cudaEvent_t event = nullptr;
  CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const auto order = [&](const User& before, const User& after) {
    CUDA_OK(cudaEventRecord(event, before.handle()));
    CUDA_OK(cudaStreamWaitEvent(after.handle(), event, 0));
  };
  Graph graph(first, cudaStreamCaptureModeRelaxed);
  first.Churn(*rig, 256);
  void* older = rig->Malloc(kBytes, late);
  late.Churn(*rig);  // So that its lane is not dropped.
  order(first, late);
  late.Churn(*rig, 256);
  rig->Free(late.Write(older), late);
  order(late, first);
  graph.End();
  CHECK(rig->GetStats().graph_bytes >= kBytes);
  CUDA_OK(cudaEventDestroy(event));
}

}  // namespace
}  // namespace hazards
