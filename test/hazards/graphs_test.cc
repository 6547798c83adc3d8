// CUDA graphs: their addresses are kept, and their captures survive.
#include <atomic>
#include <thread>

#include "test/hazards/graph.h"

namespace hazards {
namespace {

using cucache::GraphScope;

#define CAPTURABLE_FORM \
  GENERATE(Form::kStream, Form::kRaw, Form::kPerThread, Form::kPerThreadHandle)

void Follow(const User& leader, const User& follower) {
  cudaEvent_t event = nullptr;
  CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CUDA_OK(cudaEventRecord(event, leader.handle()));
  CUDA_OK(cudaStreamWaitEvent(follower.handle(), event, 0));
  CUDA_OK(cudaEventDestroy(event));
}

TEST_CASE("A graph's memory is its own until it is released", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = CAPTURABLE_FORM;
  CAPTURE(form);
  options.limit = 2 * kBytes;
  Rig rig(options);
  const User user(*rig, form);
  const User launcher(*rig, Form::kRaw);
  user.Churn(*rig);  // The graph may run before this work, on another stream.

  GraphScope scope(*rig);
  Graph graph(user);
  void* kept = user.Churn(*rig);
  CHECK(user.Churn(*rig) == kept);  // Within one capture, a stream reuses it.
  graph.End();
  scope.Close();
  CHECK(rig->GetStats().graph_bytes == kBytes);

  graph.Launch(launcher);
  CHECK(user.Churn(*rig) != kept);
  CHECK_THROWS_AS(rig->Malloc(2 * kBytes, user), OutOfMemory);
  rig->Trim();
  graph.Launch(launcher);

  GraphScope moved = std::move(scope);
  moved.Release();
  CHECK(rig->GetStats().graph_bytes == 0);
  user.Churn(*rig, 2 * kBytes);
}

TEST_CASE("A graph keeps a block that is freed at any time", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = CAPTURABLE_FORM;
  CAPTURE(form);
  options.limit = kBytes;
  Rig rig(options);
  const User user(*rig, form);
  const User launcher(*rig, Form::kRaw);
  enum When { kInCapture, kAfterClose, kAfterRelease };
  const When freed = GENERATE(kInCapture, kAfterClose, kAfterRelease);
  const bool older = GENERATE(false, true);
  CAPTURE(freed, older);

  void* block = older ? rig->Malloc(kBytes, user) : nullptr;
  GraphScope scope(*rig);
  Graph graph(user);
  if (!older) block = rig->Malloc(kBytes, user);
  if (older && freed != kInCapture) rig->RecordStream(block, user);
  user.Write(block);
  if (freed == kInCapture) rig->Free(block, user);
  graph.End();
  scope.Close();
  if (freed == kAfterClose) rig->Free(block, user);
  CHECK_THROWS_AS(rig->Malloc(kBytes, user), OutOfMemory);
  graph.Launch(launcher);
  scope.Release();
  if (freed == kAfterRelease) rig->Free(block, user);
  CHECK(user.Churn(*rig) == block);
}

TEST_CASE("A graph keeps what any thread does on a capturing stream",
          "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw);
  Rig rig(options);
  const User user(*rig, form);
  const User bystander(*rig, form);
  user.Churn(*rig);
  GraphScope scope(*rig);
  Graph graph(user);
  OnAnotherThread([&] {
    user.Churn(*rig);
    bystander.Churn(*rig);
  });
  graph.End();
  CHECK(rig->GetStats().graph_bytes == kBytes);
}

TEST_CASE("Branches of a capture do not share a block", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw);
  Rig rig(options);
  const User trunk(*rig, form);
  const User branch(*rig, form);
  GraphScope scope(*rig);
  Graph graph(trunk);
  void* shared = rig->Malloc(kBytes, trunk);
  Follow(trunk, branch);
  rig->RecordStream(branch.Read(shared), branch);
  rig->Free(shared, trunk);
  void* own = trunk.Churn(*rig);
  CHECK(own != shared);
  CHECK(branch.Churn(*rig) != own);
  Follow(branch, trunk);
  graph.End();
  graph.Launch(trunk);
}

TEST_CASE("A block taken with no stream is not reused within its capture",
          "[graphs]") {
  ON_EVERY_SOURCE;
  const InFreeMode mode(
      GENERATE(FreeMode::kDefault, FreeMode::kWait, FreeMode::kAsync));
  Rig rig(options);
  const User trunk(*rig, Form::kPerThread);
  const User branch(*rig, Form::kRaw);
  GraphScope scope(*rig);
  Graph graph(trunk);
  Follow(trunk, branch);
  void* block = trunk.Write(rig->Malloc(kBytes));
  rig->Free(block, branch);
  CHECK(branch.Churn(*rig) != block);
  Follow(branch, trunk);
  graph.End();
  graph.Launch(trunk);
}

TEST_CASE("Running out during a capture leaves it whole", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = CAPTURABLE_FORM;
  Rig rig(options, {.capacity = 4 * kBytes});
  const User user(*rig, form);
  void* live = rig->Malloc(kBytes);
  User(*rig, Form::kPerThread).Churn(*rig);
  GraphScope scope(*rig);
  Graph graph(user);
  CHECK_THROWS_AS(rig->Malloc(3 * kBytes + 1, user), OutOfMemory);
  std::size_t pitch = 0;
  rig->Free(rig->MallocPitch(100, 100, &pitch, user), user);  // Its probe too.
  CHECK(pitch == 512);
  graph.End();
  rig->Free(live);
}

TEST_CASE("No event is recorded on a capturing stream", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kRaw);
  const auto mode =
      GENERATE(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
               cudaStreamCaptureModeRelaxed);
  const bool recorded_before = GENERATE(false, true);
  CAPTURE(form, mode, recorded_before);
  Rig rig(options);
  const User a(*rig, form);
  const User b(*rig, form);
  void* block = rig->Malloc(kBytes);
  a.Churn(*rig);
  if (recorded_before) rig->RecordStream(block, a);
  GraphScope scope(*rig);
  Graph graph(a, mode);
  if (!recorded_before) rig->RecordStream(block, a);
  rig->Free(a.Read(block));
  CHECK(b.Churn(*rig) != block);
  OnAnotherThread([&] { CHECK(b.Churn(*rig) != block); });
  graph.End();
  graph.Launch(a);
}

TEST_CASE("Other threads cannot ruin a scope's capture", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = CAPTURABLE_FORM;
  options.cache_memory = GENERATE(true, false);
  options.guard_bytes = options.cache_memory ? 0 : 16;
  Rig rig(options);
  const User user(*rig, form);
  const Stream shared(*rig);

  std::atomic<int> rounds{0};
  const auto disturb = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      CuMemoryAllocator other(options);
      other.Malloc(kBytes);
      void* block = rig->Malloc(kBytes * (1 + rounds % 3));
      rig->RecordStream(block, shared);
      rig->Free(block);
      rig->Free(rig.Allocate(MemoryKind::kPinned, kBytes, shared), shared);
      rig->Free(rig->Malloc(256, shared), StreamRef::Synchronous());
      rig->Trim();
      ++rounds;
      rounds.notify_all();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  };
  const std::jthread one(disturb);
  const std::jthread two(disturb);
  const auto let_them_run = [&] {
    for (int i = 0; i < 3; ++i) rounds.wait(rounds);
  };
  for (int i = 0; i < 4; ++i) {
    let_them_run();
    GraphScope scope(*rig);
    Graph graph(user);
    user.Churn(*rig);
    let_them_run();
    graph.End();
    scope.Close();
    graph.Launch(user);
  }
}

TEST_CASE("Scopes overlap, and nothing is released until the last closes",
          "[graphs]") {
  ON_EVERY_SOURCE;
  Rig rig(options);
  const User user(*rig, Form::kStream);
  std::optional<CuMemoryAllocator> doomed(std::in_place, options);
  doomed->Malloc(kBytes);
  GraphScope outer(*rig);
  GraphScope inner(*rig);
  user.Churn(*rig);
  doomed.reset();
  inner.Release();
  CHECK(rig->GetStats().graph_bytes == kBytes);
  CHECK_THROWS_AS(rig->SetOptions(options), cucache::InvalidArgument);
  CHECK(rig.sim.HeldBytes() == 2 * kBytes);
  outer.Close();
  CHECK(rig.sim.HeldBytes() == kBytes);
  CHECK(rig->Trim() == 0);
  outer.Release();
  CHECK(rig->Trim() == kBytes);
}

TEST_CASE("Graphs made one after another reuse their memory", "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = CAPTURABLE_FORM;
  Rig rig(options);
  const User user(*rig, form);
  for (int i = 0; i < 10; ++i) {
    GraphScope scope(*rig);
    Graph graph(user);
    user.Churn(*rig);
    graph.End();
    graph.Launch(user);
  }
  CHECK(rig->GetStats().peak_held_bytes == kBytes);
}

TEST_CASE("A launch on another device is waited for", "[graphs]") {
  ON_EVERY_SOURCE;
  options.pinned_limit = kBytes;
  Rig rig(options, {.devices = 2});
  void* block = rig.Allocate(MemoryKind::kPinned, kBytes);
  CUDA_OK(cudaSetDevice(1));
  const User user(*rig, Form::kRaw);
  {
    const GraphScope scope(*rig);
    Graph graph(user);
    rig->Free(user.Read(block), user);
    graph.End();
    graph.Launch(user);
  }
  rig.sim.HostAccess(
      Simulator::Writes(rig.Allocate(MemoryKind::kPinned, kBytes), kBytes));
}

TEST_CASE("With no scope, captures on known streams are looked for",
          "[graphs]") {
  ON_EVERY_SOURCE;
  const Form form = GENERATE(Form::kStream, Form::kPerThread);
  CAPTURE(form);
  Rig rig(options);
  const User user(*rig, form);
  void* block = rig->Malloc(kBytes);
  user.Churn(*rig);
  User(*rig, Form::kRaw).Churn(*rig, 2 * kBytes);
  Graph graph(user);
  OnAnotherThread([&] {
    CHECK(rig->Trim() == 0);
    rig->Free(block, StreamRef::Synchronous());
    std::size_t pitch = 0;
    rig->Free(rig->MallocPitch(kBytes, 4, &pitch));
  });
  graph.End();
  rig->Trim();
  CHECK(rig.sim.HeldBytes() == 0);
}

}  // namespace
}  // namespace hazards
