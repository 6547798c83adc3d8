#include "packer/schedule.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace cucache::detail {
namespace {

constexpr int kMaxSweeps = 12;
constexpr std::uint64_t kWorkPerPair = 6;

using Order = std::vector<int>;
using Matrix = std::vector<std::vector<char>>;

Matrix Conflicts(const std::vector<Item>& items) {
  Matrix conflicts;
  for (const Item& item : items) {
    std::vector<char>& row = conflicts.emplace_back();
    for (const Item& other : items) row.push_back(item.SharesSlice(other));
    for (const int neighbour : item.neighbours) row[neighbour] = 1;
  }
  return conflicts;
}

// A lexicographic breadth-first search, with ties going to the last in `order`.
// Repeating it on conflicts that came from lifetimes soon reaches an order in
// which, of two items that do not conflict, the earlier also lives earlier.
void Sweep(const Matrix& conflicts, Order& order) {
  std::ranges::reverse(order);
  const std::size_t n = order.size();
  std::vector<char> starts_class(n + 1);
  starts_class[n] = 1;
  for (std::size_t pivot = 0; pivot < n; ++pivot) {
    const std::vector<char>& row = conflicts[order[pivot]];
    for (std::size_t begin = pivot + 1, end = 0; begin < n; begin = end) {
      for (end = begin + 1; !starts_class[end];) ++end;
      if (end - begin == 1) continue;
      const int* const split =
          std::stable_partition(order.data() + begin, order.data() + end,
                                [&](int item) { return row[item] != 0; });
      starts_class[split - order.data()] = 1;
    }
  }
}

// An item is born the later, the more items are over before it.
Order ByBirth(const Matrix& conflicts, Order order) {
  std::vector<int> over(conflicts.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      over[order[i]] += !conflicts[order[i]][order[j]];
    }
  }
  std::ranges::stable_sort(order, {}, [&](int item) { return over[item]; });
  return order;
}

// One item is born at each step, and lives until the birth of the last that it
// conflicts with. Returns the number of conflicts that this adds.
std::size_t AssignLifetimes(const Matrix& conflicts, const Order& births,
                            PlanProblem& problem) {
  std::size_t added = 0;
  for (int first = 0; first < std::ssize(births); ++first) {
    const std::vector<char>& row = conflicts[births[first]];
    int last = static_cast<int>(births.size()) - 1;
    while (last > first && !row[births[last]]) --last;
    for (int step = first + 1; step < last; ++step) added += !row[births[step]];
    problem.buffers[births[first]].lifetime = Lifetime{first, last};
  }
  return added;
}

}  // namespace

Schedule InferSchedule(const PlanProblem& problem, const Instance& instance,
                       Effort& effort) {
  const Matrix conflicts = Conflicts(instance.items);
  Order order(conflicts.size());
  std::iota(order.begin(), order.end(), 0);
  // Items of no size conflict with nothing, wherever they are born.
  std::erase_if(order, [&](int i) { return instance.items[i].size == 0; });

  PlanProblem trial{problem.buffers};
  std::size_t added = AssignLifetimes(conflicts, order, trial);
  Schedule best{Instance(trial), added == 0};
  for (int sweep = 0; sweep < kMaxSweeps && !best.exact; ++sweep) {
    Sweep(conflicts, order);
    added = AssignLifetimes(conflicts, ByBirth(conflicts, order), trial);
    Schedule schedule{Instance(trial), added == 0};
    if (schedule.exact ||
        schedule.instance.lower_bound < best.instance.lower_bound) {
      best = std::move(schedule);
    }
    effort.Spend(kWorkPerPair * order.size() * order.size());
    if (!effort.Allows(0)) break;
  }
  return best;
}

}  // namespace cucache::detail
