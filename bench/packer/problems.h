// Seeded packing problems, for the tests and the benchmark.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "cucache/planner.h"

namespace cucache::test {

// The same numbers with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}
  int Between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  template <class T>
  void Shuffle(std::vector<T>& items) {
    for (int i = static_cast<int>(items.size()) - 1; i > 0; --i) {
      std::swap(items[i], items[Between(0, i)]);
    }
  }

 private:
  std::mt19937_64 random_;
};

// Lifetimes between two random steps, so that most pairs of buffers overlap.
inline PlanProblem DenseProblem(int buffers, std::uint64_t seed) {
  Dice dice(seed);
  PlanProblem problem;
  for (int i = 0; i < buffers; ++i) {
    const int a = dice.Between(0, buffers);
    const int b = dice.Between(0, buffers);
    problem.buffers.push_back(
        {static_cast<std::size_t>(dice.Between(1, 1 << 20)),
         Lifetime{std::min(a, b), std::max(a, b)}});
  }
  return problem;
}

inline constexpr std::size_t kJigsawBytes = std::size_t{1} << 20;

// A rectangle of 1,024 steps by kJigsawBytes, cut into at least `pieces`. So a
// plan without any gap exists, and few others fit.
inline PlanProblem Jigsaw(int pieces, std::uint64_t seed) {
  struct Piece {
    int step, steps, kibibytes;
  };
  Dice dice(seed);
  std::vector<Piece> cut{{0, 1024, 1024}};
  while (static_cast<int>(cut.size()) < pieces) {
    Piece& chosen = cut[dice.Between(0, static_cast<int>(cut.size()) - 1)];
    const auto [step, steps, size] = chosen;
    if (steps < 8 || size < 8) continue;
    const int left = dice.Between(1, steps / 2 - 1);
    const int right = dice.Between(steps / 2, steps - 1);
    const int low = dice.Between(1, size / 2 - 1);
    const int high = dice.Between(size / 2, size - 1);
    // Four arms round a centre, which no straight cut separates.
    chosen = {step + left, right - left, high - low};
    cut.insert(cut.end(), {{step, right, low},
                           {step + right, steps - right, high},
                           {step + left, steps - left, size - high},
                           {step, left, size - low}});
  }
  dice.Shuffle(cut);
  PlanProblem problem;
  for (const auto& [step, steps, size] : cut) {
    problem.buffers.push_back({static_cast<std::size_t>(size) << 10,
                               Lifetime{step, step + steps - 1}});
  }
  return problem;
}

inline bool LiveTogether(const PlanBuffer& a, const PlanBuffer& b) {
  return a.lifetime && b.lifetime && a.lifetime->first <= b.lifetime->last &&
         b.lifetime->first <= a.lifetime->last;
}

// The same problem with its lifetimes replaced by the conflicts they imply.
inline PlanProblem AsConflicts(PlanProblem problem) {
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (LiveTogether(problem.buffers[i], problem.buffers[j])) {
        problem.conflicts.emplace_back(i, j);
      }
    }
  }
  for (PlanBuffer& buffer : problem.buffers) buffer.lifetime.reset();
  return problem;
}

}  // namespace cucache::test
