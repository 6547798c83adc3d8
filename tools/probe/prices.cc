// Times each CUDA call that an allocator makes, on an idle device. Every figure
// is a median, in microseconds. Those that the simulator has no price for are
// printed as comments.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <map>
#include <thread>
#include <vector>

#include "tools/probe/probe.h"

namespace probe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSamples = 15;
constexpr int kBatch = 200;  // Of a call that is too quick to time alone.

// For each of `times` calls in a row.
template <typename Call>
double Microseconds(Call call, int times = 1) {
  int error = 0;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < times && error == 0; ++i) error = call();
  const std::chrono::duration<double, std::micro> taken = Clock::now() - start;
  Must(error);
  return taken.count() / times;
}

double Median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

// Gathers samples by name, and prints their medians.
class Timings {
 public:
  template <typename Call>
  void Time(const std::string& name, Call call, int times = 1) {
    samples_[name].push_back(Microseconds(call, times));
  }
  std::map<std::string, double> Medians() const {
    std::map<std::string, double> medians;
    for (const auto& [name, samples] : samples_)
      medians[name] = Median(samples);
    return medians;
  }

 private:
  std::map<std::string, std::vector<double>> samples_;
};

template <typename Round>
std::map<std::string, double> Sample(Round round) {
  Timings timings;
  for (int i = 0; i < kSamples; ++i) round(timings);
  return timings.Medians();
}

void PrintPrices(const std::map<std::string, double>& prices) {
  for (const auto& [name, price] : prices) {
    std::printf("%s %.3f\n", name.c_str(), price);
  }
  std::fflush(stdout);
}

// Prints each call's median at every size, and as its price the line through
// the least size and the greatest.
template <typename Round>
void PriceBySize(const std::vector<std::size_t>& mebibytes, Round round) {
  std::map<std::string, std::vector<double>> medians;
  for (const std::size_t size : mebibytes) {
    for (const auto& [name, median] :
         Sample([&](Timings& timings) { round(timings, size * kMiB); })) {
      medians[name].push_back(median);
    }
  }
  const auto least = static_cast<double>(mebibytes.front());
  const auto greatest = static_cast<double>(mebibytes.back());
  for (const auto& [name, times] : medians) {
    const double slope =
        std::max(0.0, (times.back() - times.front()) / (greatest - least));
    std::printf("%s %.3f %.4f  #", name.c_str(),
                std::max(0.0, times.front() - slope * least), slope);
    for (std::size_t i = 0; i < times.size(); ++i) {
      std::printf("%s %.1f at %zu MiB", i == 0 ? "" : ",", times[i],
                  mebibytes[i]);
    }
    std::printf("\n");
  }
  std::fflush(stdout);
}

void PriceAllocations() {
  void* p = nullptr;
  NewMemory(256);  // Keeps the page from which small blocks are cut.
  PrintPrices(Sample([&](Timings& timings) {
    timings.Time("cudaMalloc.small", [&] { return cudaMalloc(&p, 4096); });
    timings.Time("cudaFree.small", [&] { return cudaFree(p); });
  }));
  PriceBySize({2, 16, 128, 1024}, [&](Timings& timings, std::size_t bytes) {
    timings.Time("cudaMalloc", [&] { return cudaMalloc(&p, bytes); });
    timings.Time("cudaFree", [&] { return cudaFree(p); });
  });
  PriceBySize({2, 16, 64}, [&](Timings& timings, std::size_t bytes) {
    timings.Time("cudaHostAlloc", [&] { return cudaHostAlloc(&p, bytes, 0); });
    timings.Time("cudaFreeHost", [&] { return cudaFreeHost(p); });
  });
}

void PriceMappings() {
  Must(cudaFree(nullptr));
  PriceBySize({2, 16, 128, 1024}, [](Timings& timings, std::size_t bytes) {
    Mapping m{bytes};
    Must(m.Reserve());
    timings.Time("cuMemCreate", [&] { return m.Create(); });
    timings.Time("cuMemMap", [&] { return m.Map(); });
    timings.Time("cuMemSetAccess", [&] { return m.Grant(); });
    timings.Time("cuMemUnmap", [&] { return m.Unmap(); });
    timings.Time("cuMemRelease", [&] { return m.Release(); });
    Must(m.FreeAddresses());
  });

  // The simulator prices one call over many handles as that many calls.
  std::vector<Mapping> chunks(16);
  for (Mapping& chunk : chunks) chunk = Mapping::Whole();
  PrintPrices(Sample([&](Timings& timings) {
    Mapping view{chunks.size() * kPage};
    timings.Time("cuMemAddressReserve", [&] { return view.Reserve(); });
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      const Mapping alias{kPage, view.at + i * kPage, chunks[i].handle};
      timings.Time("# cuMemMap of an alias:", [&] { return alias.Map(); });
    }
    timings.Time("# cuMemSetAccess of 16 aliases:",
                 [&] { return view.Grant(); });
    timings.Time("# cuMemUnmap of 16 aliases:", [&] { return view.Unmap(); });
    timings.Time("cuMemAddressFree", [&] { return view.FreeAddresses(); });
  }));
}

void PriceQueries() {
  cudaStream_t stream = NewStream();
  cudaStreamCaptureStatus status{};
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  unsigned long long id = 0;
  std::size_t bytes = 0;
  int device = 0;
  CUcontext context = nullptr;
  const auto context_id = DRIVER(cuCtxGetId);
  const auto get_context = DRIVER(cuCtxGetCurrent);
  PrintPrices(Sample([&](Timings& timings) {
    const auto time = [&](const char* name, auto call) {
      timings.Time(name, call, kBatch);
    };
    time("cudaGetDevice", [&] { return cudaGetDevice(&device); });
    time("cudaStreamGetId", [&] { return cudaStreamGetId(stream, &id); });
    time("cudaStreamGetCaptureInfo",
         [&] { return cudaStreamGetCaptureInfo(stream, &status, &id); });
    time("# cudaStreamIsCapturing:",
         [&] { return cudaStreamIsCapturing(stream, &status); });
    time("# cuCtxGetCurrent:", [&] { return get_context(&context); });
    time("# cuCtxGetId:", [&] { return context_id(nullptr, &id); });
    time("other", [&] { return cudaThreadExchangeStreamCaptureMode(&mode); });
    time("cudaStreamSynchronize",
         [&] { return cudaStreamSynchronize(stream); });
    time("cudaDeviceSynchronize", cudaDeviceSynchronize);
    timings.Time("cudaMemGetInfo",
                 [&] { return cudaMemGetInfo(&bytes, &bytes); });
  }));
}

// Keeps a stream busy until `open` is set, or at most for a while: a call that
// found the stream's queue full would otherwise wait for ever.
void Hold(void* open) {
  const Clock::time_point deadline =
      Clock::now() + std::chrono::milliseconds(200);
  while (!*static_cast<std::atomic<bool>*>(open) && Clock::now() < deadline) {
    std::this_thread::yield();
  }
}

void PriceEvents() {
  cudaStream_t stream = NewStream();
  cudaStream_t follower = NewStream();
  cudaEvent_t event = NewEvent();
  std::vector<cudaEvent_t> events(kBatch);
  std::atomic<bool> open;
  std::map<std::string, double> prices = Sample([&](Timings& timings) {
    const auto time = [&](const char* name, auto call) {
      timings.Time(name, call, kBatch);
    };
    time("cudaEventCreate", [&, i = 0]() mutable {
      return cudaEventCreateWithFlags(&events[i++], cudaEventDisableTiming);
    });
    time("cudaEventDestroy",
         [&, i = 0]() mutable { return cudaEventDestroy(events[i++]); });
    time("cudaEventRecord", [&] { return cudaEventRecord(event, stream); });
    time("cudaEventSynchronize", [&] {
      const cudaError_t error = cudaEventRecord(event, stream);
      return error == cudaSuccess ? cudaEventSynchronize(event) : error;
    });
    time("cudaEventQuery", [&] { return cudaEventQuery(event); });

    open = false;
    Must(cudaLaunchHostFunc(stream, Hold, &open));
    Must(cudaEventRecord(event, stream));
    time("cudaEventQuery.pending", [&] {
      const cudaError_t error = cudaEventQuery(event);
      return error == cudaErrorNotReady ? cudaSuccess : error;
    });
    time("cudaStreamWaitEvent",
         [&] { return cudaStreamWaitEvent(follower, event, 0); });
    open = true;
    Must(cudaDeviceSynchronize());
  });
  double& wait = prices["cudaEventSynchronize"];
  wait = std::max(0.0, wait - prices["cudaEventRecord"]);
  PrintPrices(prices);
}

// One event for all work of a context, which could take the place of a deferred
// free's wait. Its price may grow with the number of busy streams.
void PriceContextEvents() {
  Must(cudaFree(nullptr));
  const auto record = reinterpret_cast<CUresult (*)(CUcontext, CUevent)>(
      FindEntryPoint("cuCtxRecordEvent", 12050));
  if (record == nullptr) return Print("# cuCtxRecordEvent", "not available");
  CUcontext context = nullptr;
  Must(DRIVER(cuCtxGetCurrent)(&context));
  cudaEvent_t event = NewEvent();
  char* block = NewMemory(kPage);
  std::vector<cudaStream_t> streams;
  for (const std::size_t count : {1, 32, 1000}) {
    while (streams.size() < count) streams.push_back(NewStream());
    PrintPrices(Sample([&](Timings& timings) {
      for (std::size_t i = 0; i < count; ++i) {
        Must(cudaMemsetAsync(block + i, 0, 1, streams[i]));
      }
      timings.Time(
          "# cuCtxRecordEvent with " + std::to_string(count) + " streams:",
          [&] { return record(context, event); });
      Must(cudaDeviceSynchronize());
    }));
  }
}

void PriceStreamOrderedPool() {
  int supported = 0;
  Must(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, 0));
  if (supported == 0) return;
  cudaMemPool_t pool = nullptr;
  std::uint64_t keep = UINT64_MAX;
  Must(cudaDeviceGetDefaultMemPool(&pool, 0));
  Must(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  cudaStream_t stream = NewStream();
  std::vector<void*> blocks(kBatch);
  PrintPrices(Sample([&](Timings& timings) {
    auto take = [&, i = 0]() mutable {
      return cudaMallocAsync(&blocks[i++], 64 << 10, stream);
    };
    auto give = [&, i = 0]() mutable {
      return cudaFreeAsync(blocks[i++], stream);
    };
    timings.Time("cudaMallocAsync", take, kBatch);
    timings.Time("cudaFreeAsync", give, kBatch);
    Must(cudaStreamSynchronize(stream));
  }));
}

}  // namespace

// A group that fails leaves a comment, and its calls keep their published
// prices.
void MeasurePrices() {
  Isolated("# allocations", PriceAllocations);
  Isolated("# mappings", PriceMappings);
  Isolated("# queries", PriceQueries);
  Isolated("# events", PriceEvents);
  Isolated("# context events", PriceContextEvents);
  Isolated("# stream-ordered pool", PriceStreamOrderedPool);
}

}  // namespace probe
