// Graphs replay beside ordinary work that asks for blocks of the same sizes.
#include <algorithm>
#include <list>

#include "tools/probe/verify/native.h"

namespace verify {
namespace {

constexpr std::size_t kGraphSizes[] = {512, 96 << 10, kMiB, 5 * kMiB, 3 * kMiB};

// Fills, checks and frees temporaries on two streams, and leaves one result.
class Graph {
 public:
  // `scope` is open, if there is one.
  Graph(Client& client, Checker& checker,
        std::optional<cucache::GraphScope> scope)
      : client_(client), checker_(checker), scope_(std::move(scope)) {
    const std::int64_t before = checker.expected();
    cudaStream_t main = client.OpenStream();
    cudaStream_t side = client.OpenStream();
    cudaGraph_t graph = nullptr;
    Must(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal),
         "begin a capture");
    Queue(main, side);
    Must(cudaStreamEndCapture(main, &graph), "end a capture");
    if (scope_) scope_->Close();
    Must(cudaGraphInstantiate(&launchable_, graph, 0), "instantiate a graph");
    Must(cudaGraphDestroy(graph), "destroy a graph");
    client.CloseStream(main);
    client.CloseStream(side);
    checks_ = checker.expected() - before;
    checker.Expect(-checks_);
  }

  void Launch(cudaStream_t stream) {
    Must(cudaGraphLaunch(launchable_, stream), "launch a graph");
    checker_.Expect(checks_);
    checker_.Check(result_, stream);
  }

  // Launches on `stream` may be in flight.
  void Release(cudaStream_t stream) {
    client_.Free(result_.pointer, stream);
    Must(cudaGraphExecDestroy(launchable_), "destroy a graph");
    if (scope_) scope_->Release();
  }

 private:
  void Queue(cudaStream_t main, cudaStream_t side) {
    const auto fill = [&](std::size_t bytes, cudaStream_t stream) {
      return checker_.Fill(client_.Malloc(bytes, stream), bytes, stream);
    };
    result_ = fill(2 * kMiB, main);
    for (const std::size_t bytes : kGraphSizes) {
      const Block shared = fill(bytes, main);
      Follow(side, main);
      client_.RecordStream(shared.pointer, side);
      checker_.Check(shared, side, Pace::kLate);
      client_.Free(shared.pointer, main);

      // Neither may take the place of the block that `side` is still reading.
      for (const Block& own : {fill(bytes, main), fill(bytes / 2, main)}) {
        checker_.Check(own, main);
        client_.Free(own.pointer, main);
      }
    }
    Follow(main, side);
  }

  Client& client_;
  Checker& checker_;
  std::optional<cucache::GraphScope> scope_;
  cudaGraphExec_t launchable_ = nullptr;
  Block result_;
  std::int64_t checks_ = 0;
};

enum class Ceremony { kNone, kScopes, kPool };

// Three graphs take turns on one stream.
void RunGraphs(Client& client, Checker& checker,
               cucache::CuMemoryAllocator& allocator, Ceremony ceremony) {
  std::optional<cucache::GraphPool> pool;
  if (ceremony == Ceremony::kPool) pool.emplace(allocator);
  cudaStream_t replaying = client.OpenStream();
  cudaStream_t eager = client.OpenStream();
  // Ordinary blocks, which must keep their contents while the graphs run.
  const auto beside = [&] {
    std::vector<Block> blocks;
    for (const std::size_t bytes : kGraphSizes) {
      blocks.push_back(checker.Fill(client.Malloc(bytes, eager), bytes, eager));
    }
    Must(cudaStreamSynchronize(eager), "wait for a stream");
    Follow(eager, replaying);
    for (const Block& block : blocks) {
      checker.Check(block, eager, Pace::kLate);
      client.Free(block.pointer, eager);
    }
  };

  std::list<Graph> graphs;
  for (int i = 0; i < 3; ++i) {
    beside();
    std::optional<cucache::GraphScope> scope;
    if (ceremony == Ceremony::kScopes) scope.emplace(allocator);
    if (pool) scope.emplace(*pool);
    graphs.emplace_back(client, checker, std::move(scope));
  }
  for (int round = Rehearsing() ? 3 : 50; round >= 0; --round) {
    for (Graph& graph : graphs) graph.Launch(replaying);
    if (round == 0) {
      for (Graph& graph : graphs) graph.Release(replaying);
      pool.reset();
    }
    beside();
    if (round % 2 != 0) client.Trim();
  }
  client.CloseStream(replaying);
  client.CloseStream(eager);
}

void VerifyGraphs(Checker& checker, Fault fault, Ceremony ceremony) {
  for (const Form form : {Form::kStream, Form::kRaw}) {
    NativeClient client({form});
    FaultyClient tested(client, fault);
    // That option is a promise to open a scope.
    const bool promised = client.allocator().options().long_lived_streams;
    RunGraphs(tested, checker, client.allocator(),
              promised ? std::max(ceremony, Ceremony::kScopes) : ceremony);
    client.Finish(checker, form == Form::kRaw ? "raw streams" : "Stream");
  }
}

}  // namespace

void VerifyPlainGraphs(Checker& checker, Fault fault) {
  VerifyGraphs(checker, fault, Ceremony::kNone);
}

void VerifyGraphScopes(Checker& checker, Fault fault) {
  VerifyGraphs(checker, fault, Ceremony::kScopes);
}

void VerifyGraphPools(Checker& checker, Fault fault) {
  VerifyGraphs(checker, fault, Ceremony::kPool);
}

}  // namespace verify
