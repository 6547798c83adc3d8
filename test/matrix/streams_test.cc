// Order and waiting on the GPU path, judged by the simulator's race detector.
#include <cuda_runtime_api.h>

#include <latch>
#include <thread>

#include "test/matrix/emulated_grid.h"
#include "test/matrix/operand.h"
#include "test/support/catch.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

const std::string kNoViolations;

struct Rig {
  ~Rig() {
    sim.ClearFailures();
    sim.FinishWork();
    CHECK(sim.DescribeViolations() == kNoViolations);
    sim.ClearViolations();
  }
  std::uint64_t Waits() const {
    return sim.Calls(Call::kSynchronizeDevice) +
           sim.Calls(Call::kSynchronizeStream) +
           sim.Calls(Call::kSynchronizeEvent);
  }

  Simulator& sim = standin::Device();
  CuMemoryAllocator allocator;
  const Stream first{allocator};
  const Stream second{allocator};
  const Placement one{allocator, first};
  const Placement two{allocator, second};
};

using M = CuMatrix<float>;
using V = CuVector<float>;

// One of each way in which an operand reaches the device, as `out` (all 0) is
// computed from `m`, `v` and `indexes` (all 1). It leaves out(0, 0) as given.
struct Consumer {
  const char* name;
  void (*run)(M& out, const M& m, const V& v, const CuArray<int>& indexes);
  float result;
};
#define CONSUMER(call, result)                                                \
  {                                                                           \
#call,                                                                    \
        [](M & out, [[maybe_unused]] const M& m, [[maybe_unused]] const V& v, \
           [[maybe_unused]] const CuArray <int>& indexes) { call; }, result   \
  }
const Consumer kConsumers[] = {
    CONSUMER(out.AddMat(2, m), 2),
    CONSUMER(out.AddMat(2, m, kTrans), 2),
    CONSUMER(out.AddVecToRows(3, v), 3),
    CONSUMER(out.AddMatMat(1, m, kNoTrans, m, kTrans, 0), 4),
    CONSUMER(out.AddVecVec(5, v, v), 5),
    CONSUMER(out.CopyRows(m, indexes), 1),
    CONSUMER(out.SoftMaxPerRow(m), 0.25),
    CONSUMER(out.DiffSoftmaxPerRow(m, m), -3),
    CONSUMER(out.Row(0).AddMatVec(1, m, kTrans, v, 0), 4),
    CONSUMER(out.Row(0).AddRowSumMat(1, m), 4),
    CONSUMER(out.Row(0).AddDiagMatMat(1, m, kNoTrans, m, kNoTrans), 4),
    CONSUMER(out.Row(0).AddVec(2, CuVector<double>(v)), 2),
    CONSUMER(out(0, 0) = m.Row(1)(1), 1),
};

// The operands are written just before, and overwritten or freed just after.
void Consume(const Consumer& consumer, M& out, const Placement& theirs) {
  {
    M m(theirs, 4, 4);
    V v(theirs, 4);
    const CuArray<int> indexes(theirs, std::vector(4, 1));
    m.Set(1);
    v.Set(1);
    consumer.run(out, m, v, indexes);
    m.Set(-1);
  }
  const V next_owner(theirs, 4), another(theirs, 4);
}

TEST_CASE_METHOD(Rig, "operands on other streams are ordered, with no wait") {
  const Placement pairs[][2] = {
      {one, one},       {one, two}, {one, allocator},
      {allocator, two}, {one, {}},  {{allocator, second.handle()}, one}};
  for (const Consumer& consumer : kConsumers) {
    for (const auto& [ours, theirs] : pairs) {
      CAPTURE(consumer.name, &ours - pairs[0]);
      M out(ours, 4, 4);
      const std::uint64_t waits = Waits();
      Consume(consumer, out, theirs);
      CHECK(Waits() == waits);
      // Let the other stream run as far ahead as it can.
      sim.SynchronizeStream(0, theirs.stream().handle());
      CHECK(out(0, 0) == consumer.result);
      CHECK(Waits() == waits + 2);
      REQUIRE(sim.DescribeViolations() == kNoViolations);
    }
  }
}

TEST_CASE_METHOD(Rig,
                 "the detector sees an operand whose stream is misstated") {
  M out(one, 4, 4), m(two, 4, 4);
  out.AddMat(1, CuSubMatrix<float>(m.Data(), 4, 4, m.Stride(), one));
  sim.FinishWork();
  CHECK(!sim.Violations().empty());
  sim.ClearViolations();
}

TEST_CASE_METHOD(Rig, "one stream needs no events, and two leave none") {
  M a(one, 4, 4), b(one, 4, 4), c(two, 4, 4);
  const std::uint64_t records = sim.Calls(Call::kRecordEvent);
  const std::size_t events = sim.LiveEvents();
  a.AddMat(1, b);
  CHECK(sim.Calls(Call::kRecordEvent) == records);
  a.AddMatMatElements(1, c, c, 0);
  CHECK(sim.Calls(Call::kRecordEvent) == records + 2);
  CHECK(sim.LiveEvents() == events);
  CHECK(TraceMatMat(a, c) == 0);
}

TEST_CASE_METHOD(Rig, "an upload does not need its source afterwards") {
  M a(one, 1, 2), b(one, 1, 2);
  Floats host = {1, 2};
  a.CopyFromHost(host.data(), 2);
  host = {3, 4};
  b.CopyFromHost(host.data(), 2);
  host = {5, 6};
  CHECK(sim.UnfinishedWork() > 0);
  CHECK(Values(a) == Floats{1, 2});
  CHECK(Values(b) == Floats{3, 4});
}

TEST_CASE_METHOD(Rig, "whichever call fails, nothing races or leaks") {
  for (const Consumer& consumer : kConsumers) {
    for (int nth = 1;; ++nth) {
      CAPTURE(consumer.name, nth);
      {
        M out(one, 4, 4), m(two, 4, 4);
        const V v(two, 4);
        const CuArray<int> indexes(two, 4);
        const std::uint64_t failures = sim.InjectedFailures();
        sim.FailNthCall(nth, Status::kUnknown);
        try {
          consumer.run(out, m, v, indexes);
        } catch (const DriverError&) {
          CHECK(sim.InjectedFailures() > failures);
        }
        sim.ClearFailures();
        if (sim.InjectedFailures() == failures) break;
        m.Set(1);
      }
      sim.FinishWork();
      REQUIRE(sim.DescribeViolations() == kNoViolations);
      REQUIRE(allocator.GetStats().live_blocks == 0);
    }
  }
}

TEST_CASE_METHOD(Rig, "a matrix is computed on its own device") {
  const Stream far(allocator, 1);
  const M a = Matrix(1, 1, {3}, {allocator, far});
  M square({allocator, far}, 1, 1);
  square.AddMatMat(1, a, kNoTrans, a, kNoTrans, 0);
  CHECK(square.Sum() == 9);
  CHECK(CurrentDevice() == 0);
  CHECK_THROWS_WITH(square.AddMat(1, M(one, 1, 1)),
                    Says("on cuda device 1 and another on cuda device 0"));

  CuAllocatorOptions options;
  options.backend = Backend::kSim;
  CuMemoryAllocator host(options);
  CHECK_THROWS_WITH(square.AddMat(1, M(host, 1, 1)), Says("sim device 0"));
}

TEST_CASE("a matrix with no stream stays with the device that it was made on") {
  Simulator& sim = standin::Device();
  sim.SetDevice(1);
  M m(4, 4);
  CuArray<int> indexes(4);
  VirtualManager manager;
  CuVirtualMatrix<float> temporary(manager, 4, 4);
  m(0, 0) = 2;
  sim.SetDevice(0);

  std::thread([&] {
    temporary.AddMatMat(1, M(m), kNoTrans, m, kNoTrans, 0);
    m.Resize(4, 5, kCopyData);
    m.ColRange(0, 4).AddRows(1, temporary, indexes);
  }).join();
  CHECK(m(0, 0) == 6);
  CHECK(DefaultAllocator().FindBlock(m.Data()).value_or(BlockInfo()).device ==
        1);
  CHECK_THROWS_WITH(m.AddMat(1, M(4, 5)),
                    Says("on cuda device 1 and another on cuda device 0"));
  CHECK(sim.DescribeViolations() == kNoViolations);
}

TEST_CASE_METHOD(Rig,
                 "a graph keeps the staging and workspace of its matrices") {
  M a(one, 1, 1), total(one, 1, 1), other(one, 1, 1);
  total.AddMatMat(1, a, kNoTrans, a, kNoTrans, 1);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t launchable = nullptr;
  REQUIRE(cudaStreamBeginCapture(first.handle(), cudaStreamCaptureModeGlobal) ==
          cudaSuccess);
  for (const float value : {3.F, 4.F}) {
    a(0, 0) = value;
    total.AddMatMat(1, M(a), kNoTrans, a, kNoTrans, 1);
  }
  REQUIRE(cudaStreamEndCapture(first.handle(), &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&launchable, graph, 0) == cudaSuccess);
  cudaGraphDestroy(graph);
  for (int i = 0; i < 2; ++i) {
    other(0, 0) = 7;
    const M copy(other);
    cudaGraphLaunch(launchable, first.handle());
    CHECK(copy.Sum() == 7);
  }
  CHECK(total.Sum() == 50);
  cudaGraphExecDestroy(launchable);
  allocator.Trim();
  CHECK(allocator.GetStats(0, MemoryKind::kPinned).held_bytes == 0);
}

TEST_CASE("a product after a device reset has a new cuBLAS handle",
          "[.reset]") {
  for (int handles = 1; handles <= 2; ++handles) {
    {
      M square(1, 1);
      const M a = Matrix(1, 1, {3});
      square.AddMatMat(1, a, kNoTrans, a, kNoTrans, 0);
      CHECK(square.Sum() == 9);
      CHECK(LiveBlasHandles() == handles);
    }
    BeforeDeviceReset();
    REQUIRE(cudaDeviceReset() == cudaSuccess);
  }
}

TEST_CASE_METHOD(Rig, "the host computes after the simulator's queued work") {
  const auto device = std::make_shared<Simulator>();
  CuAllocatorOptions options;
  options.driver = device;
  CuMemoryAllocator host(options);
  const Stream stream(host);
  V v({host, stream}, 4), sum(host, 4);
  v.Set(1);
  device->Fill(0, v.Data(), 0, 2 * sizeof(float), stream.handle());
  sum.AddVec(1, v);
  CHECK(Values(sum) == Floats{0, 0, 1, 1});
}

TEST_CASE_METHOD(Rig, "a graph replays a product") {
  const M a = Matrix(1, 1, {3}, one);
  M total(one, 1, 1);
  GraphScope scope(allocator);
  Simulator::GraphHandle graph = 0;
  REQUIRE(sim.BeginCapture(0, first.handle()) == Status::kSuccess);
  total.AddMatMat(1, M(a), kNoTrans, a, kNoTrans, 1);
  REQUIRE(sim.EndCapture(0, first.handle(), &graph) == Status::kSuccess);
  scope.Close();
  for (int i = 0; i < 2; ++i) sim.LaunchGraph(0, first.handle(), graph);
  CHECK(total.Sum() == 18);
}

TEST_CASE_METHOD(Rig, "each thread has a handle, and passes it on",
                 "[threads]") {
  constexpr int kThreads = 3;
  ReleaseBlasHandles();
  const M shared = Matrix(2, 2, {1, 2, 3, 4}, one);
  for (int round = 0; round < 2; ++round) {
    std::latch all_alive(kThreads);
    Floats sums(kThreads);
    std::vector<std::thread> threads;
    for (float& sum : sums) {
      threads.emplace_back([&] {
        const Stream stream(allocator);
        M total({allocator, stream}, 2, 2);
        for (int i = 0; i < 10; ++i) {
          total.AddMatMat(1, shared, kNoTrans, shared, kNoTrans, 1);
        }
        sum = total.Sum();
        all_alive.arrive_and_wait();
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(sums == Floats(kThreads, 540));
    CHECK(LiveBlasHandles() == kThreads);
  }
  ReleaseBlasHandles();
  CHECK(LiveBlasHandles() == 0);
}

TEST_CASE_METHOD(Rig, "the cache makes room for a cuBLAS handle") {
  ReleaseBlasHandles();
  M m(one, 2, 2), product(one, 2, 2);
  m.Set(3);
  void* const hog = allocator.Malloc(4 * kBlasHandleBytes);
  sim.SetExternalUse(0, sim.options().capacity - sim.HeldBytes());
  const auto multiply = [&] {
    product.AddMatMat(1, m, kNoTrans, m, kNoTrans, 0);
  };
  CHECK_THROWS_AS(multiply(), OutOfMemory);
  allocator.Free(hog);
  CHECK_NOTHROW(multiply());
  sim.SetExternalUse(0, 0);
  CHECK(product(1, 1) == 18);
}

TEST_CASE_METHOD(Rig, "a GPU that the kernels do not suit is named") {
  M m(one, 2, 2);
  const Status status{GENERATE(209, 222)};
  sim.FailCall(Call::kLaunch, status);
  CHECK_THROWS_WITH(m.Set(3), Says("has compute capability 9.0") &&
                                  Says("rebuild it with -Dgpu_archs=90"));
}

TEST_CASE("SelectGpuId chooses where matrices are computed") {
  CuDevice& device = CuDevice::Instantiate();
  device.SelectGpuId("optional");
  CHECK(device.Enabled());
  {
    const M live(1, 1);
    CHECK_NOTHROW(SelectGpuId("yes"));
    CHECK_THROWS_AS(SelectGpuId("no"), InvalidArgument);
  }
  SelectGpuId("no");
  SelectGpuId("optional");
  CHECK(!device.Enabled());
  const std::uint64_t launches = standin::Device().Calls(Call::kLaunch);
  CHECK(Matrix(1, 2, {1, 2}).Sum() == 3);
  CHECK(standin::Device().Calls(Call::kLaunch) == launches);
  CHECK_THROWS_WITH(SelectGpuId("maybe"), Says("not \"maybe\""));
  SelectGpuId("yes");
  CHECK(device.Enabled());
}

}  // namespace
}  // namespace cucache::test
