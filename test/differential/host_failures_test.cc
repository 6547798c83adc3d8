// Fails each host allocation in turn, and looks for what is then leaked, wedged
// or raced on. A program of its own, as it replaces `new`.
#include <cuda_runtime_api.h>
#include <execinfo.h>

#include <cstdlib>
#include <iostream>
#include <new>
#include <sstream>

#include "cucache/buffer.h"
#include "cucache/context.h"
#include "cucache/cub.h"
#include "cucache/unique_block.h"
#include "cucache/virtual_manager.h"
#include "test/support/catch.h"
#include "tools/standin/standin.h"

namespace {

constexpr long kNever = -1;
long allocations = 0;
long fail_from = kNever;  // The first of cucache's from this one on fails.
long failed = kNever;
void* frames[128];  // Where it failed.
int depth = 0;

// CUDA never throws, so the stand-in's own allocations are spared.
bool InsideCuda() {
  const void* data = standin::FindControl();
  static const void* const start = [data] {
    Dl_info module{};
    dladdr(data, &module);
    return module.dli_fbase;
  }();
  depth = backtrace(frames, std::size(frames));
  return std::any_of(frames, frames + depth,
                     [&](void* code) { return code >= start && code < data; });
}

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  if (fail_from != kNever && allocations++ >= fail_from && !InsideCuda()) {
    failed = allocations - 1;
    fail_from = kNever;
    return nullptr;
  }
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t) noexcept {
  operator delete(memory);
}

namespace cucache {
namespace {

constexpr std::size_t kMiB = 1 << 20;
using Owner = UniqueBlock<char>;

void Touch(void* block, std::size_t bytes, StreamRef stream = {}) {
  cudaMemsetAsync(block, 0, bytes, stream.handle());
}

Owner Used(std::size_t bytes, StreamRef stream,
           MemoryKind kind = MemoryKind::kDevice) {
  Owner block(bytes, kind, stream);
  Touch(block.data(), 256, stream);
  return block;
}

struct RawStream {
  RawStream() { cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking); }
  RawStream(const RawStream&) = delete;
  ~RawStream() { cudaStreamDestroy(handle); }
  cudaStream_t handle = nullptr;
};

// The C calls and CUB's return what the others throw.
void Rethrow(cudaError_t error) {
  if (error != cudaSuccess) throw std::bad_alloc();
}

void WithoutStreams() {
  for (const StreamRef order : {StreamRef::Synchronous(), StreamRef::Deferred(),
                                StreamRef::ThreadDefault()}) {
    const Owner small = Used(1000, order);
    Used(3 * kMiB, order);
    Used(20 * kMiB, order);
  }
  Used(1000, {}, MemoryKind::kPinned);
  Used(1000, StreamRef::Deferred(), MemoryKind::kManaged);
  std::size_t pitch = 0;
  FreeNoThrow(MallocPitch(1000, 10, &pitch));
}

void BetweenStreams() {
  const Stream first;
  const RawStream second;
  const TagScope tag("a tag that is too long for a short string");
  {
    const Owner shared = Used(4 * kMiB, first);
    first.Synchronize();
    shared.RecordStream(second.handle);
    Touch(shared.data(), 256, second.handle);
  }
  Used(40 * kMiB, first);
  Used(40 * kMiB, second.handle);  // There is no room for both.
  Used(1000, second.handle, MemoryKind::kPinned);
  Used(40 * kMiB, first);
}

// With `mapped`, the holes are stitched together.
void UnderPressure() {
  const Stream stream;
  Owner blocks[6];
  for (Owner& block : blocks) block = Used(10 * kMiB, stream);
  for (const int i : {0, 2, 4}) blocks[i].reset();
  for (const std::size_t bytes : {28 * kMiB, 60 * kMiB}) {
    try {
      Used(bytes, stream);
    } catch (const OutOfMemory&) {  // Its message needs memory too.
    }
  }
  SetLimit(50 * kMiB);
  Trim();
}

void InGraphs() {
  struct Capture {
    explicit Capture(const Stream& on) : stream(on.handle()) {
      cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    }
    Capture(const Capture&) = delete;
    ~Capture() {
      cudaGraph_t graph = nullptr;
      if (cudaStreamEndCapture(stream, &graph) == cudaSuccess)
        cudaGraphDestroy(graph);
    }
    cudaStream_t stream;
  };
  const Stream stream;
  const auto capture = [&] {
    const Capture open(stream);
    Used(kMiB, stream);
    Used(1000, stream);
  };
  capture();
  GraphPool pool;
  GraphScope scope(pool);
  capture();
  scope.Release();
}

void ThroughAdapters() {
  const RawStream stream;
  CachingDeviceAllocator cub;
  void* block = nullptr;
  for (cudaStream_t named : {stream.handle, cudaStream_t{}}) {
    Rethrow(cub.DeviceAllocate(&block, 1000, named));
    Touch(block, 1000, named);
    Rethrow(cub.DeviceFree(block));
  }
  Rethrow(cucacheMalloc(&block, 1000));
  Rethrow(cucacheFree(block));
}

void WithBuffers() {
  const Context context = Context::FromCurrentDevice();
  const Stream& stream = context.stream();
  const char bytes[8] = {};
  Buffer buffer(4096);
  buffer.Write(0, bytes, sizeof(bytes), stream);
  Touch(buffer.Device(Access::kWrite).data(), 4096);
  buffer.CopyTo(MemoryKind::kDevice, 1, stream).Clear();
  buffer.CopyTo(MemoryKind::kPinned, -1, stream).Host(Access::kRead).End();
}

void WithMirrors() {
  const Stream stream;
  MirroredBuffer mirror(4096, {.pinned = false});
  Touch(mirror.Device(Access::kWrite, stream).data(), 4096, stream);
  try {
    Used(64 * kMiB, stream);  // Spills it.
    mirror.Prefetch();
    mirror.MoveTo(1);
  } catch (const std::bad_alloc&) {
    // A claim that was left behind would now be in the way.
  }
  mirror.Host(Access::kReadWrite).End();
}

void WithThePacker() {
  VirtualManager manager;
  const VirtualBuffer a = manager.Allocate(1000);
  const VirtualBuffer b = manager.Allocate(2000, {a});
  const VirtualBuffer c = manager.Declare(3000, {0, 1}, {b});
  manager.Commit();
  manager.Pack();
}

void Reporting() {
  const Owner block(1000);
  std::ostringstream out;
  DefaultAllocator().PrintMemoryUsage(out);
  DefaultAllocator().Blocks();
}

// For `addr2line -Cfe`.
std::string WhereItFailed() {
  const std::unique_ptr<char*, void (*)(void*)> names(
      backtrace_symbols(frames, depth), std::free);
  std::string text;
  for (int i = 0; i < std::min(depth, 24); ++i)
    (text += '\n') += names.get()[i];
  return text;
}

// Runs `scene` on a new machine, failing an allocation at or after `from`.
// Returns the damage.
std::string Play(void (*scene)(), Source source, long from) {
  Simulator& sim = standin::Reset({.devices = 2, .junk_bytes = 0});
  CuAllocatorOptions options;
  options.backend = Backend::kCuda;
  options.source = source;
  options.limit = 64 * kMiB;
  options.memory_factor = 1.1;  // What exhaustion lowers it to, with a warning.
  CuMemoryAllocator& allocator = DefaultAllocator();
  allocator.SetOptions(options);

  allocations = 0;
  failed = kNever;
  fail_from = from;
  std::string damage;
  try {
    scene();
  } catch (const std::bad_alloc&) {
    if (failed == kNever) throw;
  } catch (const Error& error) {
    fail_from = kNever;
    damage += std::string(error.what()) + "; ";
  }
  fail_from = kNever;

  for (const BlockInfo& block : allocator.LiveBlocks()) {
    damage += "a block has no owner; ";
    Free(block.pointer, StreamRef::Synchronous());
  }
  try {
    allocator.SelfCheck();
    allocator.SetLimit(options.limit);
    Used(options.limit, {});
    allocator.Trim();
  } catch (const Error& error) {
    damage += std::string(error.what()) + "; ";
  }
  for (const MemoryKind kind :
       {MemoryKind::kDevice, MemoryKind::kPinned, MemoryKind::kManaged}) {
    if (sim.HeldBytes(0, kind) + sim.HeldBytes(1, kind) != 0)
      damage += "Trim leaves memory; ";
  }
  allocator.SetOptions(options);
  if (sim.LiveAllocations() != 0) damage += "memory or addresses are lost; ";
  if (sim.LiveEvents() != 0) damage += "an event is lost; ";
  if (sim.LiveStreams() != 0) damage += "a stream is lost; ";
  return damage + sim.DescribeViolations();
}

void Sweep(void (*scene)()) {
  const Source source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  CAPTURE(Name(source));
  std::set_terminate([] {
    std::cerr << "allocation " << failed << " ends the process"
              << WhereItFailed() << '\n';
    std::abort();
  });
  int failures = -1;
  long from = 0;
  do {
    const std::string damage = Play(scene, source, from);
    if (!damage.empty()) {
      FAIL_CHECK("allocation " << failed << ": " << damage
                               << (failed != kNever ? WhereItFailed() : ""));
    }
    from = failed + 1;
    ++failures;
  } while (failed != kNever);
  CHECK(failures > 10);
}

TEST_CASE("without streams") { Sweep(WithoutStreams); }
TEST_CASE("between streams") { Sweep(BetweenStreams); }
TEST_CASE("under pressure") { Sweep(UnderPressure); }
TEST_CASE("in graphs") { Sweep(InGraphs); }
TEST_CASE("through adapters") { Sweep(ThroughAdapters); }
TEST_CASE("with buffers") { Sweep(WithBuffers); }
TEST_CASE("with mirrors") { Sweep(WithMirrors); }
TEST_CASE("with the packer") { Sweep(WithThePacker); }
TEST_CASE("reporting") { Sweep(Reporting); }

}  // namespace
}  // namespace cucache
