// What a search has spent, and its source of chance. Work is counted rather
// than timed, so that a plan repeats.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>

#include "cucache/planner.h"

namespace cucache::detail {

class Effort {
 public:
  // A unit of work is about one pass through an inner loop.
  static constexpr std::uint64_t kWorkPerStep = 1000;

  explicit Effort(const PlanBudget& budget)
      : budget_(budget), random_(budget.seed) {}

  void Spend(std::uint64_t work) { work_ += work; }
  std::uint64_t work() const { return work_; }
  std::uint64_t steps() const { return work_ / kWorkPerStep; }

  // Whether `work` more, at the pace so far, would end within the budget.
  bool Allows(std::uint64_t work) const {
    const std::chrono::duration<double> elapsed = Clock::now() - start_;
    const double growth =
        1 + static_cast<double>(work) / static_cast<double>(work_ + 1);
    return (work_ + work) / kWorkPerStep < budget_.steps &&
           elapsed.count() * growth < budget_.seconds;
  }

  // Strictly between 0 and 1. The standard fixes what its engines give, but not
  // its distributions.
  double Fraction() {
    return (static_cast<double>(random_() >> 12) + 0.5) * 0x1p-52;
  }

 private:
  using Clock = std::chrono::steady_clock;

  PlanBudget budget_;
  std::mt19937_64 random_;
  Clock::time_point start_ = Clock::now();
  std::uint64_t work_ = 0;
};

}  // namespace cucache::detail
