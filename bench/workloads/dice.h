#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>

namespace bench {

// The standard's distributions differ between libraries, and a seed must give
// the same workload everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t Below(std::size_t bound) { return engine_() % bound; }
  double Uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  std::size_t LogUniform(double low, double high) {
    return static_cast<std::size_t>(low * std::pow(high / low, Uniform(0, 1)));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace bench
