// The start and end of a process, each scenario in a process of its own.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>
#include <optional>
#include <string>
#include <thread>

#include "cucache/allocator.h"
#include "test/hazards/library.h"
#include "test/support/fork_during.h"
#include "tools/standin/standin.h"

namespace {

constexpr std::size_t kBytes = 4 << 20;

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", what);
  _exit(1);
}

// Made before CUDA starts, and so destroyed after it has gone.
struct Survivor {
  ~Survivor() {
    if (plain == nullptr) return;
    cucache::Free(plain);
    cucache::Free(on_stream, *stream);
    cucache::Free(on_raw, raw);
    cucache::Free(pinned, cucache::StreamRef::Synchronous());
    cucache::Trim();
    own->Free(owned);
    for (const auto& pool : cucache::DefaultAllocator().GetAllStats()) {
      Expect(pool.in_use_bytes == 0, "late frees are counted");
    }
  }

  std::optional<cucache::CuMemoryAllocator> own;
  std::optional<cucache::Stream> stream;
  std::optional<cucache::GraphScope> scope;
  cudaStream_t raw = nullptr;
  void* plain = nullptr;
  void* on_stream = nullptr;
  void* on_raw = nullptr;
  void* pinned = nullptr;
  void* owned = nullptr;
} survivor;

void StaticsFreeAfterMain() {
  cucache::Free(cucache::Malloc(kBytes / 2));
  survivor.plain = cucache::Malloc(kBytes);
  survivor.on_stream = cucache::Malloc(kBytes, survivor.stream.emplace());
  cudaStreamCreate(&survivor.raw);
  survivor.on_raw = cucache::Malloc(kBytes, survivor.raw);
  cucache::RecordStream(survivor.plain, survivor.raw);
  cucache::Request request;
  request.bytes = kBytes;
  request.kind = cucache::MemoryKind::kPinned;
  survivor.pinned = cucache::Allocate(request);
  survivor.owned = survivor.own.emplace().Malloc(kBytes);
  survivor.scope.emplace();
  cucache::Free(cucache::Malloc(kBytes));
  survivor.scope->Close();

  // A thread's own statics go before its records do.
  std::thread([] {
    thread_local const std::unique_ptr<void, void (*)(void*)> block(
        cucache::Malloc(kBytes), cucache::Free);
  }).join();
  Expect(cucache::GetStats().live_blocks == 3, "a thread_local frees");
}

void LibrariesShareOneAllocator() {
  Expect(&first.allocator() == &second.allocator(), "one instance");
  void* block = first.allocate(kBytes);
  Expect(cucache::GetStats().in_use_bytes == kBytes, "one set of counts");
  second.free(block);
  Expect(cucache::GetStats().in_use_bytes == 0, "the other library frees");
  Expect(second.allocate(kBytes) == block, "one cache");
  Expect(cucache::GetStats().hits == 1, "one thread record");
}

template <typename Body>
void InChild(Body body) {
  Expect(CompletesInChild(body), "the child exits with 0");
}

bool MallocBlamesTheFork(cucache::StreamRef stream) {
  try {
    cucache::Malloc(kBytes, stream);
    return false;
  } catch (const cucache::DriverError& error) {
    return std::string(error.what()).find("fork") != std::string::npos;
  }
}

void ChildFreesButCannotAllocate() {
  std::optional<cucache::Stream> stream(std::in_place);
  std::optional<cucache::CuMemoryAllocator> own(std::in_place);
  own->Malloc(kBytes);
  void* block = cucache::Malloc(kBytes);
  const auto churn = [&] {
    cucache::Free(cucache::Malloc(2 * kBytes, *stream), *stream);
    cucache::Trim();
  };
  ForkDuring(churn, [&] {
    cucache::Free(cucache::Malloc(kBytes));  // The cache could serve the child.
    InChild([&] {
      Expect(MallocBlamesTheFork({}), "Malloc fails clearly");
      Expect(MallocBlamesTheFork(*stream), "so does Malloc on a Stream");
      cucache::Free(block);
      cucache::Trim();
      cucache::GetStats();
      stream.reset();
      own.reset();
      Expect(standin::RefusedCalls() == 0, "the child never calls CUDA");
    });
  });
  cucache::Free(block);
  cucache::DefaultAllocator().SelfCheck();
}

void ChildAllocatesIfItsParentHasNot() {
  cucache::DefaultAllocator().SetOptions(cucache::DefaultAllocator().options());
  InChild([] {
    cucache::Free(cucache::Malloc(kBytes));
    Expect(cucache::Trim() >= kBytes, "the child has a working allocator");
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scenario = argc == 2 ? argv[1] : "";
  if (scenario == "statics") {
    StaticsFreeAfterMain();
  } else if (scenario == "libraries") {
    LibrariesShareOneAllocator();
  } else if (scenario == "fork") {
    ChildFreesButCannotAllocate();
  } else {
    Expect(scenario == "fork-before-use", "the scenario is known");
    ChildAllocatesIfItsParentHasNot();
  }
}
