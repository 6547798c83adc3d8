// What an allocator adds to a program's step, in a model with one clock for the
// host and one for the device. docs/benchmarks.md describes it.
#pragma once

#include <algorithm>
#include <array>

#include "bench/workloads/workload.h"
#include "cucache/prices.h"

namespace bench {

struct Kernel {
  const char* name;
  double ns;
  double ns_a_byte = 0;  // Of the block that it follows.
};

// Three passes over its block, at 2.5 TB/s.
inline constexpr Kernel kSizedKernel = {"sized", 2000, 3 / 2500.0};
inline constexpr std::array<Kernel, 4> kKernels = {
    {{"5us", 5e3}, {"20us", 20e3}, {"200us", 200e3}, kSizedKernel}};

class StepModel {
 public:
  explicit StepModel(const Kernel& kernel) : kernel_(kernel) {}

  // `calls` are the CUDA calls that the allocator made for `op`.
  void Add(const Op& op, double host_ns, const cucache::CallCosts& calls) {
    if (calls.host_waits + calls.releases != 0) real_.Drain();
    real_.host += host_ns + calls.priced_ns();
    if (op.rows == 0) return;
    ++kernels_;
    for (Clocks* clocks : {&real_, &costless_}) {
      clocks->Launch(kernel_.ns + kernel_.ns_a_byte * op.bytes);
      if (kernels_ % kKernelsAStep == 0) clocks->Drain();
    }
  }

  // The time so far, over what it would be with a costless allocator.
  double Ratio() const { return real_.End() / costless_.End(); }
  const Kernel& kernel() const { return kernel_; }

 private:
  static constexpr double kLaunchNs = 4000;
  static constexpr double kLatencyNs = 2000;
  // The program then waits, so CUDA's queue of 1,024 launches never fills.
  static constexpr std::size_t kKernelsAStep = 1000;

  struct Clocks {
    void Launch(double ns) {
      host += kLaunchNs;
      device = std::max(device, host + kLatencyNs) + ns;
    }
    void Drain() { host = End(); }
    double End() const { return std::max(host, device); }

    double host = 0;
    double device = 0;  // When the last kernel ends.
  };

  Kernel kernel_;
  std::size_t kernels_ = 0;
  Clocks real_;
  Clocks costless_;
};

}  // namespace bench
