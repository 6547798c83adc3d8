#include "bench/allocator/device.h"

#include <map>
#include <new>
#include <stdexcept>
#include <vector>

#include "tools/standin/standin.h"

namespace bench {
namespace {

bool any_failed = false;

std::string FindDeviceName() {
  if (Simulated()) return "simulated";
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, 0);
  if (error != cudaSuccess) {
    throw std::runtime_error(
        std::string("no GPU can be used (") + cudaGetErrorString(error) +
        "); to simulate one, put the build's tools/standin on LD_LIBRARY_PATH");
  }
  return properties.name;
}

// The part of the priced time that goes on events. Work on an idle device has
// always finished.
double EventsNs(const cucache::Simulator& device) {
  using enum cucache::Simulator::Call;
  const cucache::Prices& prices = ChosenPrices();
  return 1000 * (device.Calls(kCreateEvent) * prices.create_event +
                 device.Calls(kDestroyEvent) * prices.destroy_event +
                 device.Calls(kRecordEvent) * prices.record_event +
                 device.Calls(kQueryEvent) * prices.query_finished +
                 device.Calls(kWaitEvent) * prices.wait_event);
}

}  // namespace

void Fail(cudaError_t error) {
  cudaGetLastError();
  if (error == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(cudaGetErrorString(error));
}

bool Simulated() {
  static const bool simulated = standin::Present();
  return simulated;
}

const std::string& DeviceName() {
  static const std::string name = FindDeviceName();
  return name;
}

const cucache::Prices& ChosenPrices() {
  static const cucache::Prices prices = cucache::Prices::FromEnvironment();
  return prices;
}

void ResetDevice(std::size_t capacity, int devices, bool checked) {
  if (Simulated()) {
    standin::Reset({.devices = devices,
                    .capacity = capacity,
                    .checked = checked,
                    .junk_bytes = 0,
                    .release_waits = true,
                    .prices = ChosenPrices()});
  }
  Check(cudaSetDevice(0));
}

std::size_t FreeBytes() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  Check(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes;
}

void StockAddresses() {
  if (!Simulated()) return;
  cucache::Simulator& device = standin::Device();
  // Blocks of up to 1 MiB have addresses of their own.
  std::vector<void*> small(2048);
  for (void*& block : small) Check(cudaMalloc(&block, 1 << 20));
  for (void* block : small) Check(cudaFree(block));
  // Valgrind allows far less than the kernel does, and that in two halves.
  std::map<void*, std::size_t> ranges;
  for (auto bytes = std::size_t{1} << 42;
       bytes >= 1 << 30 && ranges.size() < 2;) {
    void* range = nullptr;
    if (device.ReserveAddresses(0, bytes, &range) ==
        cucache::Status::kSuccess) {
      ranges[range] = bytes;
    } else {
      bytes = cucache::DriverFootprint(bytes / 4 * 3);
    }
  }
  for (const auto& [range, bytes] : ranges)
    device.FreeAddresses(0, range, bytes);
  device.ResetCounts();
}

CallCounter::CallCounter() {
  if (!Simulated()) return;
  const cucache::Simulator& device = standin::Device();
  calls_ = device.TotalCalls();
  driver_calls_ = device.DriverCalls();
  events_ns_ = EventsNs(device);
  costs_ = device.Costs();
}

void CallCounter::Report(benchmark::State& state, double ops) const {
  if (!Simulated()) return;
  const cucache::Simulator& device = standin::Device();
  const cucache::CallCosts costs = device.Costs() - costs_;
  state.counters["ops"] = ops;
  state.counters["cuda_calls/op"] = (device.TotalCalls() - calls_) / ops;
  state.counters["driver_calls"] = device.DriverCalls() - driver_calls_;
  state.counters["memory_calls_ns/op"] = costs.memory_ns / ops;
  state.counters["other_calls_ns/op"] = costs.other_ns / ops;
  state.counters["event_calls_ns/op"] = (EventsNs(device) - events_ns_) / ops;
  state.counters["stalls/1000op"] = 1000.0 * costs.stalls() / ops;
  state.counters["waits"] = costs.host_waits;
}

benchmark::internal::Benchmark* Add(
    const std::string& name, std::function<void(benchmark::State&)> body) {
  const auto run = [body = std::move(body)](benchmark::State& state) {
    state.SetLabel(DeviceName());
    try {
      ResetDevice();
      body(state);
    } catch (const std::exception& error) {
      any_failed = true;
      state.SkipWithError(error.what());
    }
  };
  return benchmark::RegisterBenchmark(name.c_str(), run);
}

bool AnyFailed() { return any_failed; }

void ReportTime(benchmark::State& state, double ops) {
  using benchmark::Counter;
  state.counters["time/op"] =
      Counter(ops, Counter::kIsIterationInvariantRate | Counter::kInvert);
}

void ReportHeld(benchmark::State& state, std::size_t held, std::size_t live) {
  state.counters["held/live"] = static_cast<double>(held) / live;
}

}  // namespace bench
