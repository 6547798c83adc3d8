// What each way in adds to the native hot pair that has the same ordering.
// Exits with status 1 if any adds more than a quarter.
#include <cucache/memory_resource.h>  // Before any other CCCL header.
//
#include <benchmark/benchmark.h>
#include <cucache/cub.h>
#include <cucache/kaldi.h>
#include <cucache/plugins.h>
#include <cucache/thrust.h>
#include <cucache/unique_block.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

namespace {

using cucache::StreamRef;

constexpr std::size_t kBytes = 4096;
constexpr std::size_t kRows = 8;
constexpr int kPairs = 2000;
constexpr double kMaxRatio = 1.25;

bool failed = false;

template <typename Pair>
[[gnu::noinline]] double Nanoseconds(const Pair& pair) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < kPairs; ++i) pair();
  const std::chrono::duration<double, std::nano> time = Clock::now() - start;
  return time.count() / kPairs;
}

double Median(std::vector<double> values) {
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// The two take turns in short rounds, so that noise falls on both alike.
template <typename Native, typename Adapter>
void Compare(const std::string& name, bool async_free, Native native,
             Adapter adapter) {
  const auto run = [=](benchmark::State& state) {
    cucache::SetFreeMode(async_free ? cucache::FreeMode::kAsync
                                    : cucache::FreeMode::kDefault);
    const std::uint64_t before = cucache::GetStats().free_calls;
    std::vector<double> natives, adapters, ratios;
    while (state.KeepRunning()) {
      natives.push_back(Nanoseconds(native));
      adapters.push_back(Nanoseconds(adapter));
      ratios.push_back(adapters.back() / natives.back());
    }
    const std::uint64_t pairs = cucache::GetStats().free_calls - before;
    if (pairs != 2 * kPairs * ratios.size()) {
      state.SkipWithError("not every pair reached the pool");
    }
    state.counters["native_ns"] = Median(natives);
    state.counters["adapter_ns"] = Median(adapters);
    state.counters["ratio"] = Median(ratios);
    failed |= state.error_occurred() || Median(ratios) > kMaxRatio;
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->Iterations(201);
}

template <typename Allocate, typename Free>
auto CPair(Allocate allocate, Free free) {
  return [=] {
    void* block = nullptr;
    allocate(&block);
    free(block);
  };
}

auto NativePair(StreamRef order) {
  return [=] { cucache::Free(cucache::Malloc(kBytes, order), order); };
}

// As frameworks ask: with the device named.
auto NativePairOnDevice(StreamRef order) {
  return [=] {
    const cucache::Request request{kBytes, 1, 0, {}, 0, order};
    cucache::Free(cucache::Allocate(request), order);
  };
}

template <typename Native, typename NativePitch>
void AddStreamless(bool async_free, Native native, NativePitch native_pitch) {
  const std::string order = async_free ? "no_wait/" : "waiting/";
  const auto add = [&](const char* name, auto adapter) {
    Compare(order + name, async_free, native, adapter);
  };
  const auto free = [](void* block) { cucacheFree(block); };
  add("c", CPair([](void** p) { cucacheMalloc(p, kBytes); }, free));
  Compare(order + "c_pitch", async_free, native_pitch,
          CPair(
              [](void** p) {
                std::size_t pitch = 0;
                cucacheMallocPitch(p, &pitch, kBytes, kRows);
              },
              free));
  // The wrapper aligns its blocks for textures.
  const StreamRef drop_in = async_free ? StreamRef() : StreamRef::Synchronous();
  Compare(
      order + "wrapper", async_free,
      [=] {
        cucache::Free(cucache::Allocate({kBytes, 1, 512, {}, -1, drop_in}),
                      drop_in);
      },
      CPair([](void** p) { cudaMalloc(p, kBytes); },
            [](void* block) { cudaFree(block); }));
  add("thrust", [] {
    cucache::ThrustAllocator<char> allocator;
    allocator.deallocate(allocator.allocate(kBytes), kBytes);
  });
  add("resource", [] {
    cucache::DeviceResource resource;
    resource.deallocate_sync(resource.allocate_sync(kBytes), kBytes);
  });
  add("unique_block", [] { const cucache::UniqueBlock<char> block(kBytes); });
  Compare(order + "cupy", async_free, NativePairOnDevice(drop_in), [] {
    cucacheCupyFree(nullptr, cucacheCupyMalloc(nullptr, kBytes, 0), 0);
  });
}

auto CubPair(cucache::CachingDeviceAllocator& cub, cudaStream_t stream) {
  return CPair(
      [&cub, stream](void** p) { cub.DeviceAllocate(p, kBytes, stream); },
      [&cub](void* block) { cub.DeviceFree(block); });
}

void AddOnStream(cucache::CachingDeviceAllocator& cub, cudaStream_t stream) {
  const auto add = [&](const std::string& name, auto adapter) {
    Compare("raw_stream/" + name, false, NativePair(stream), adapter);
  };
  add("c", CPair([=](void** p) { cucacheMallocAsync(p, kBytes, stream); },
                 [=](void* block) { cucacheFreeAsync(block, stream); }));
  add("cub", CubPair(cub, stream));
  add("thrust", [=] {
    cucache::ThrustScratch scratch(stream);
    scratch.deallocate(scratch.allocate(kBytes), kBytes);
  });
  add("resource", [=] {
    cucache::DeviceResource resource;
    resource.deallocate(stream, resource.allocate(stream, kBytes), kBytes);
  });
  cucacheTorchRecordStream(nullptr, nullptr);  // Its hook is in place.
  Compare("raw_stream/torch", false, NativePairOnDevice(stream), [=] {
    cucacheTorchFree(cucacheTorchAlloc(kBytes, 0, stream), kBytes, 0, stream);
  });
  Compare("raw_stream/cupy", false, NativePairOnDevice(stream), [=] {
    cucacheCupyFreeAsync(cucacheCupyMallocAsync(kBytes, 0, stream), stream);
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  if (std::string why; !cucache::CudaAvailable(&why)) {
    std::cerr << "adapters-bench: " << why << "\n";
    return 2;
  }
  cucache::CuAllocatorOptions options = cucache::DefaultAllocator().options();
  options.keep_to_stream = true;  // Or the plug-ins would defer their frees.
  cucache::DefaultAllocator().SetOptions(options);
  const cucache::Stream stream;
  cucache::CachingDeviceAllocator cub;
  void* lasting = nullptr;  // Real programs keep some blocks on its books.
  cub.DeviceAllocate(&lasting, 8 << 20);
  constexpr StreamRef kWaiting = StreamRef::Synchronous();
  const auto native = [] { cucache::Free(cucache::Malloc(kBytes)); };

  AddStreamless(false, NativePair(kWaiting), [=] {
    std::size_t pitch = 0;
    cucache::Free(cucache::MallocPitch(kBytes, kRows, &pitch, kWaiting),
                  kWaiting);
  });
  AddStreamless(true, native, [] {
    std::size_t pitch = 0;
    cucache::Free(cucache::MallocPitch(kBytes, kRows, &pitch));
  });
  Compare("no_wait/cub", true, native, CubPair(cub, nullptr));
  Compare("no_wait/kaldi", true, native, [] {
    kaldi::g_cuda_allocator.Free(kaldi::g_cuda_allocator.Malloc(kBytes));
  });
  AddOnStream(cub, stream.handle());
  Compare("stream/unique_block", false, NativePair(stream),
          [order = StreamRef(stream)] {
            const cucache::UniqueBlock<char> block(kBytes, order);
          });

  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return failed ? 1 : 0;
}
