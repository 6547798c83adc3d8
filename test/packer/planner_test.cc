#include "cucache/planner.h"

#include <algorithm>
#include <numeric>

#include "bench/packer/problems.h"
#include "bench/packer/validator.h"
#include "cucache/error.h"
#include "test/support/catch.h"

namespace cucache::test {
namespace {

constexpr PlanBudget kGreedyOnly{0};
constexpr PlanBudget kUnlimited{PlanBudget::kNoLimit};

Plan CheckedPlan(const PlanProblem& problem, const PlanBudget& budget = {}) {
  Plan plan = PlanOffsets(problem, budget);
  const Audit audit = AuditPlan(problem, plan.offsets);
  REQUIRE(audit.fault.empty());
  REQUIRE(plan.total == audit.total);
  REQUIRE(plan.lower_bound >= audit.peak_live);
  REQUIRE(plan.lower_bound <= plan.total);
  return plan;
}

// Tries every offset for every buffer.
bool FitsByBruteForce(const PlanProblem& problem, std::size_t capacity,
                      std::vector<std::size_t>& offsets) {
  const std::size_t next = offsets.size();
  if (next == problem.buffers.size()) return true;
  const PlanBuffer& buffer = problem.buffers[next];
  for (std::size_t at = 0; at + buffer.bytes <= capacity;
       at += buffer.alignment) {
    bool free = buffer.offset.value_or(at) == at;
    for (std::size_t i = 0; free && i < next; ++i) {
      const PlanBuffer& other = problem.buffers[i];
      free = at >= offsets[i] + other.bytes ||
             offsets[i] >= at + buffer.bytes || !LiveTogether(buffer, other);
    }
    if (!free) continue;
    offsets.push_back(at);
    if (FitsByBruteForce(problem, capacity, offsets)) return true;
    offsets.pop_back();
  }
  return false;
}

PlanProblem SmallProblem(Dice& dice) {
  PlanProblem problem;
  const bool aligned = dice.Between(0, 2) != 0;
  for (int i = dice.Between(5, 9); i > 0; --i) {
    const int first = dice.Between(0, 7);
    PlanBuffer buffer{static_cast<std::size_t>(dice.Between(1, 3)),
                      Lifetime{first, first + dice.Between(0, 2)}};
    if (aligned) buffer.alignment = dice.Between(1, 3);
    problem.buffers.push_back(buffer);
  }
  if (dice.Between(0, 2) == 0) {
    problem.buffers[0].offset =
        problem.buffers[0].alignment * dice.Between(0, 2);
  }
  return problem;
}

// Five is live at every step, but no plan fits in less than six.
PlanProblem AboveItsBound() {
  return {{{2, Lifetime{0, 1}, 2},
           {3, Lifetime{0, 0}, 3},
           {1, Lifetime{1, 1}, 5},
           {2, Lifetime{1, 1}, 3}}};
}

TEST_CASE("the validator finds each kind of fault") {
  PlanProblem problem{{{4, Lifetime{0, 1}}, {4, Lifetime{1, 2}, 2}, {4}}};
  CHECK(AuditPlan(problem, {0, 4, 0}).fault.empty());
  CHECK(AuditPlan(problem, {0, 4, 0}).peak_live == 8);
  CHECK_THAT(AuditPlan(problem, {0, 2, 0}).fault, Says("at step 1"));
  CHECK_THAT(AuditPlan(problem, {3, 0, 0}).fault, Says("at step 1"));
  CHECK_THAT(AuditPlan(problem, {0, 5, 0}).fault, Says("misaligned"));
  CHECK_THAT(AuditPlan(problem, {0, 4}).fault, Says("no offset"));
  problem.conflicts = {{2, 0}};
  CHECK_THAT(AuditPlan(problem, {0, 4, 3}).fault, Says("dependency"));
  problem.buffers[2].offset = 8;
  CHECK_THAT(AuditPlan(problem, {0, 4, 4}).fault, Says("pin"));
}

TEST_CASE("buffers share bytes unless they share a step") {
  CHECK(CheckedPlan({}).total == 0);
  CHECK(CheckedPlan({{{3, Lifetime{0, 4}}, {5, Lifetime{5, 9}}}}).total == 5);
  CHECK(CheckedPlan({{{3, Lifetime{0, 5}}, {5, Lifetime{5, 9}}}}).total == 8);
  CHECK(CheckedPlan({{{0, Lifetime{0, 5}}, {5, Lifetime{0, 5}}}}).total == 5);
  CHECK(CheckedPlan({{{3, Lifetime{INT64_MIN, INT64_MAX}},
                      {5, Lifetime{INT64_MAX, INT64_MAX}}}})
            .total == 8);
  CHECK(CheckedPlan({{{3}, {5}, {4}}, {{0, 1}, {1, 0}, {2, 2}}}).total == 8);
}

TEST_CASE(
    "the search finds the optimum that brute force finds, and proves it") {
  Dice dice(1);
  int above_bound = 0;
  int beat_greedy = 0;
  for (int round = 0; round < 1500; ++round) {
    CAPTURE(round);
    PlanProblem problem = SmallProblem(dice);
    const Plan plan = CheckedPlan(problem, kUnlimited);
    REQUIRE(plan.optimal);
    REQUIRE(CheckedPlan(AsConflicts(problem), kUnlimited).total == plan.total);
    beat_greedy += plan.total < CheckedPlan(problem, kGreedyOnly).total;

    problem.capacity = plan.total;
    REQUIRE(CheckedPlan(problem, kUnlimited).fit == Plan::Fit::kFits);
    problem.capacity = plan.total - 1;
    REQUIRE(CheckedPlan(problem, kUnlimited).fit == Plan::Fit::kImpossible);
    if (plan.total == plan.lower_bound) continue;
    ++above_bound;
    std::vector<std::size_t> offsets;
    REQUIRE_FALSE(FitsByBruteForce(problem, plan.total - 1, offsets));
  }
  CHECK(above_bound > 100);
  CHECK(beat_greedy > 100);
}

// Were any pruning unsound, some of these would be called impossible.
TEST_CASE("a plan without gaps is found where one exists") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    PlanProblem problem = Jigsaw(10 + seed / 3, seed);
    const Plan plan = CheckedPlan(problem, kUnlimited);
    REQUIRE(plan.total == kJigsawBytes);
  }
}

TEST_CASE("conflicts that came from lifetimes pack as tightly as lifetimes") {
  const PlanProblem problem = AsConflicts(Jigsaw(60, GENERATE(1, 2, 3, 4)));
  CHECK(CheckedPlan(problem, kGreedyOnly).total > kJigsawBytes);
  const Plan plan = CheckedPlan(problem, kUnlimited);
  CHECK(plan.total == kJigsawBytes);
  CHECK(plan.optimal);
}

TEST_CASE("any mixture of lifetimes, conflicts, pins and alignments is valid") {
  Dice dice(2);
  for (int round = 0; round < 150; ++round) {
    CAPTURE(round);
    PlanProblem problem;
    const int count = dice.Between(1, 40);
    for (int i = 0; i < count; ++i) {
      PlanBuffer buffer{static_cast<std::size_t>(dice.Between(0, 50))};
      const int first = dice.Between(-10, 10);
      if (dice.Between(0, 3) != 0) {
        buffer.lifetime = Lifetime{first, first + dice.Between(0, 6)};
      }
      if (round % 2 == 0) buffer.alignment = dice.Between(1, 12);
      if (round % 3 == 0 && i < 3) {
        buffer.offset = (i * 70 + 11) / buffer.alignment * buffer.alignment;
      }
      problem.buffers.push_back(buffer);
      for (int k = round % 4; k > 0; --k) {
        problem.conflicts.emplace_back(i, dice.Between(0, count - 1));
      }
    }
    CHECK(CheckedPlan(problem, {2000}).total <=
          CheckedPlan(problem, kGreedyOnly).total);
  }
}

TEST_CASE("conflicts that no lifetimes give are never called impossible") {
  // A ring of four needs two bytes, and three as lifetimes.
  PlanProblem problem{{{1}, {1}, {1}, {1}}, {{0, 1}, {1, 2}, {2, 3}, {3, 0}}};
  CHECK(CheckedPlan(problem).total == 2);
  // A ring of five needs three, which the planner cannot prove.
  problem = {{{1}, {1}, {1}, {1}, {1}},
             {{0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 0}}};
  problem.capacity = 2;
  CHECK(CheckedPlan(problem, kUnlimited).fit == Plan::Fit::kNotFound);
}

TEST_CASE("a problem too large to search gets a valid plan") {
  Dice dice(3);
  PlanProblem problem;
  for (int i = 0; i < 5000; ++i) {
    problem.buffers.push_back(
        {static_cast<std::size_t>(dice.Between(1, 1 << dice.Between(1, 20))),
         Lifetime{i, i + dice.Between(0, 1 << dice.Between(1, 11))}});
  }
  const Plan plan = CheckedPlan(problem, {100'000});
  CHECK(plan.total <= plan.lower_bound + plan.lower_bound / 10);
  CHECK(plan.steps <= 110'000);
}

TEST_CASE("the first plan's work does not grow with the overlapping pairs") {
  constexpr int kBuffers = 20'000;
  Dice dice(1);
  PlanProblem problem;
  for (int i = 0; i < kBuffers; ++i) {
    const int first = dice.Between(0, kBuffers);
    problem.buffers.push_back(
        {static_cast<std::size_t>(1) << dice.Between(8, 20) |
             dice.Between(0, 255),
         Lifetime{first, first + dice.Between(0, kBuffers / 2)},
         std::size_t{1} << dice.Between(0, 2)});
  }
  problem.buffers[0].offset = 4096;
  const Plan plan = CheckedPlan(problem, kGreedyOnly);
  CHECK(plan.steps < 16 * kBuffers);  // Finding every lowest gap takes 37.
  CHECK(plan.total < plan.lower_bound / 100 * 110);
}

TEST_CASE("a seed and a step budget fix the plan") {
  const PlanProblem problem = Jigsaw(400, 5);
  PlanBudget budget{30'000};
  const Plan plan = CheckedPlan(problem, budget);
  CHECK(plan.total < CheckedPlan(problem, kGreedyOnly).total);
  CHECK(plan.offsets == CheckedPlan(problem, budget).offsets);
  budget.seed = 1;
  CHECK(plan.offsets != CheckedPlan(problem, budget).offsets);
}

TEST_CASE("a capacity that is missed is proved impossible, or is not") {
  PlanProblem problem = AboveItsBound();
  problem.capacity = 5;
  CHECK(PlanLowerBound(problem) == 5);
  CHECK(CheckedPlan(problem).fit == Plan::Fit::kImpossible);
  CHECK(CheckedPlan(problem, kGreedyOnly).fit == Plan::Fit::kNotFound);
  CHECK(CheckedPlan(problem, {PlanBudget::kNoLimit, 0.0}).fit ==
        Plan::Fit::kNotFound);
  problem.capacity = 4;
  CHECK(CheckedPlan(problem, kGreedyOnly).fit == Plan::Fit::kImpossible);
  problem.capacity = SIZE_MAX;
  CHECK(CheckedPlan(problem).fit == Plan::Fit::kFits);
}

TEST_CASE("a bad problem is refused with its cause") {
  const Lifetime life{0, 1};
  CHECK_THROWS_WITH(PlanOffsets({{{1, life}, {1, Lifetime{2, 1}}}}),
                    Says("buffer 1 ends before it starts"));
  CHECK_THROWS_WITH(PlanOffsets({{{1, life, 0}}}), Says("alignment of 0"));
  CHECK_THROWS_WITH(PlanOffsets({{{1, life, 4, 6, "x"}}}),
                    Says("buffer 'x' is pinned at 6"));
  CHECK_THROWS_WITH(PlanOffsets({{{4, life, 1, 0, "x"}, {4, life, 1, 3, "y"}}}),
                    Says("buffer 'x' and buffer 'y' must coexist"));
  CHECK_THROWS_WITH(PlanOffsets({{{4, {}, 1, 0}, {4, {}, 1, 3}}, {{0, 1}}}),
                    Says("pinned to the same bytes"));
  CHECK_THROWS_WITH(PlanOffsets({{{1}}, {{0, 1}}}), Says("names buffer 1"));

  const std::size_t huge = std::size_t{1} << 61;
  CHECK(CheckedPlan({{{huge, life}, {huge - 1, life}}}).total == 2 * huge - 1);
  CHECK_THROWS_AS(PlanOffsets({{{huge, life}, {huge, life}}}), SizeOverflow);
  CHECK_THROWS_AS(PlanOffsets({{{SIZE_MAX, life}, {2, life}}}), SizeOverflow);
  CHECK_THROWS_AS(PlanOffsets({{{2, life, 1, SIZE_MAX}}}), SizeOverflow);
  CHECK_THROWS_AS(PlanOffsets({{{2, life, SIZE_MAX}}}), SizeOverflow);
}

}  // namespace
}  // namespace cucache::test
