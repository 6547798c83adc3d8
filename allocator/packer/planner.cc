#include "cucache/planner.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <string>

#include "cucache/error.h"
#include "packer/effort.h"
#include "packer/first_fit.h"
#include "packer/instance.h"
#include "packer/schedule.h"
#include "packer/skyline.h"

namespace cucache {
namespace detail {
namespace {

// The dead ends that the shortest attempt may meet.
constexpr std::uint64_t kPatience = 100;
constexpr std::uint64_t kAttemptsPerLength = 4;
// While the skyline search can run, it does this much work for each unit that
// goes to reordering the greedy pass.
constexpr std::uint64_t kSkylineShare = 8;
// Reordering stops after this many passes, for each item, that gain nothing.
constexpr std::uint64_t kFruitlessPassesPerItem = 20;

// 1 1 2 1 1 2 4 1 1 2...: Luby's restart lengths, from index 1. They grow
// without limit, so a search that is given the time ends in a proof.
std::uint64_t Luby(std::uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return (index + 1) / 2;
}

// Groups of items that share no slice with the others.
std::vector<std::vector<int>> SplitInTime(const std::vector<Item>& items) {
  std::vector<int> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return items[i].begin; });
  std::vector<std::vector<int>> parts;
  int end = 0;
  for (const int i : order) {
    if (items[i].begin == items[i].end) continue;
    if (items[i].begin >= end) parts.emplace_back();
    parts.back().push_back(i);
    end = std::max(end, items[i].end);
  }
  return parts;
}

// Makes a greedy plan, then improves on it until it is good enough, is known to
// be the best, or the budget ends.
class Planner {
 public:
  Planner(const PlanProblem& problem, const PlanBudget& budget)
      : problem_(problem),
        effort_(budget),
        instance_(problem),
        bound_(instance_.lower_bound) {}

  Plan Run() {
    order_ = LargestFirst(instance_);
    best_ = last_pass_ = GreedyPass();
    total_ = order_total_ = instance_.Total(best_);
    CheckPins();
    if (!Settled() && effort_.Allows(0)) Improve();

    Plan plan;
    plan.offsets.assign(best_.begin(), best_.end());
    plan.total = total_;
    plan.lower_bound = instance_.lower_bound;
    plan.optimal = total_ <= bound_;
    plan.steps = effort_.steps();
    if (total_ > Capacity()) {
      plan.fit =
          bound_ > Capacity() ? Plan::Fit::kImpossible : Plan::Fit::kNotFound;
    }
    return plan;
  }

 private:
  Height Capacity() const {
    return static_cast<Height>(std::min<std::size_t>(
        problem_.capacity.value_or(kMaxHeight), kMaxHeight));
  }
  bool Settled() const {
    if (!problem_.capacity) return total_ <= bound_;
    return total_ <= Capacity() || bound_ > Capacity();
  }

  Offsets GreedyPass() {
    FirstFitResult pass = FirstFit(instance_, order_);
    pass_work_ = pass.work;
    greedy_work_ += pass.work;
    effort_.Spend(pass.work);
    return std::move(pass.offsets);
  }

  void CheckPins() const {
    const std::vector<Item>& items = instance_.items;
    const auto moved = std::ranges::find_if(order_, [&](int i) {
      return items[i].pinned() && best_[i] != items[i].pin;
    });
    if (moved == order_.end()) return;
    const Item& item = items[*moved];
    const auto other = std::find_if(order_.begin(), moved, [&](int i) {
      return (item.SharesSlice(items[i]) ||
              std::ranges::count(item.neighbours, i) != 0) &&
             item.pin < best_[i] + items[i].size &&
             best_[i] < item.pin + item.size;
    });
    throw InvalidArgument(DescribeBuffer(problem_, *other) + " and " +
                          DescribeBuffer(problem_, *moved) +
                          " must coexist, but are pinned to the same bytes");
  }

  void Keep(const Offsets& offsets) {
    const Height total = instance_.Total(offsets);
    if (total >= total_) return;
    best_ = offsets;
    total_ = total;
  }

  void Improve() {
    PrepareSkyline();
    while (!Settled() && effort_.Allows(0)) {
      const bool can_reorder =
          fruitless_ < kFruitlessPassesPerItem * order_.size() &&
          effort_.Allows(pass_work_);
      const bool greedy_turn = greedy_work_ * kSkylineShare < effort_.work();
      if (can_reorder && (greedy_turn || !skyline_)) {
        Reorder();
      } else if (!skyline_) {
        break;
      } else if (!SearchOnce()) {
        skyline_.reset();
      }
    }
  }

  // Moves items that reach the top ahead of the others, and keeps that order
  // unless it is worse.
  void Reorder() {
    const std::vector<Item>& items = instance_.items;
    const std::vector<int> before = order_;
    const auto movable =
        std::ranges::find_if(order_, [&](int i) { return !items[i].pinned(); });
    const double chance = effort_.Fraction();
    const double reach = chance * chance * chance;
    const auto high =
        order_total_ -
        static_cast<Height>(reach * static_cast<double>(order_total_ - bound_));
    std::vector<double> ranks(items.size());
    for (auto i = movable; i != order_.end(); ++i) {
      ranks[*i] = static_cast<double>(i - movable);
      if (last_pass_[*i] + items[*i].size >= high ||
          effort_.Fraction() * static_cast<double>(items.size()) < 1) {
        ranks[*i] *= effort_.Fraction();
      }
    }
    std::stable_sort(movable, order_.end(),
                     [&](int a, int b) { return ranks[a] < ranks[b]; });
    Offsets offsets = GreedyPass();
    const Height total = instance_.Total(offsets);
    fruitless_ = total < order_total_ ? 0 : fruitless_ + 1;
    if (total > order_total_) {
      order_ = before;
      return;
    }
    Keep(offsets);
    order_total_ = total;
    last_pass_ = std::move(offsets);
  }

  void PrepareSkyline() {
    if (!instance_.has_neighbours) {
      schedule_.emplace(Schedule{instance_, true});
    } else if (instance_.items.size() <= Skyline::kMaxItems) {
      schedule_.emplace(InferSchedule(problem_, instance_, effort_));
    } else {
      return;
    }
    parts_ = SplitInTime(schedule_->instance.items);
    skyline_.emplace(schedule_->instance, effort_);
    RaiseSkylineBound(schedule_->instance.lower_bound);
  }

  // What holds for a schedule with added conflicts may not hold for the
  // problem.
  void RaiseSkylineBound(Height bound) {
    skyline_bound_ = bound;
    if (schedule_->exact) bound_ = std::max(bound_, bound);
  }

  // Without a capacity, attempts take turns between the bound, which is often
  // within reach, and ever more modest gains.
  Height NextTarget() {
    constexpr std::array<Height, 4> kGapDivisors{1, 2, 4, 16};
    const Height unit = instance_.unit;
    if (problem_.capacity) return Capacity() / unit * unit;
    const Height gain = (total_ - skyline_bound_) /
                        kGapDivisors[attempts_ % kGapDivisors.size()];
    return total_ - std::max(gain / unit * unit, unit);
  }

  // One attempt at each part that is above the target. Returns whether more
  // could help.
  bool SearchOnce() {
    const Height target = NextTarget();
    if (target < skyline_bound_) return false;
    const std::uint64_t patience =
        kPatience * Luby(1 + attempts_++ / kAttemptsPerLength);
    for (const std::vector<int>& part : parts_) {
      Height top = 0;
      for (const int i : part) {
        top = std::max(top, best_[i] + instance_.items[i].size);
      }
      if (top <= target) continue;
      if (part.size() > Skyline::kMaxItems) {
        skyline_bound_ = top;
        break;
      }
      const auto outcome = skyline_->Attempt(part, target, patience);
      if (outcome == Skyline::Outcome::kImpossible) {
        RaiseSkylineBound(target + instance_.unit);
      }
      if (outcome != Skyline::Outcome::kFound) break;
      for (const int i : part) best_[i] = skyline_->offsets()[i];
    }
    total_ = instance_.Total(best_);
    effort_.Spend(2 * best_.size());
    return true;
  }

  const PlanProblem& problem_;
  Effort effort_;
  const Instance instance_;
  Height bound_;  // No plan is smaller.
  Offsets best_;
  Height total_ = 0;

  // The greedy pass: its best order so far, and what that gave.
  std::vector<int> order_;
  Offsets last_pass_;
  Height order_total_ = 0;
  std::uint64_t pass_work_ = 0;
  std::uint64_t greedy_work_ = 0;
  std::uint64_t fruitless_ = 0;

  // The skyline search.
  std::optional<Schedule> schedule_;
  std::optional<Skyline> skyline_;
  std::vector<std::vector<int>> parts_;
  Height skyline_bound_ = 0;  // It will find no smaller plan.
  std::uint64_t attempts_ = 0;
};

}  // namespace
}  // namespace detail

Plan PlanOffsets(const PlanProblem& problem, const PlanBudget& budget) {
  return detail::Planner(problem, budget).Run();
}

std::size_t PlanLowerBound(const PlanProblem& problem) {
  return detail::Instance(problem).lower_bound;
}

}  // namespace cucache
