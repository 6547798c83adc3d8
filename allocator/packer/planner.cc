#include "cucache/planner.h"

#include "cucache/error.h"
#include "packer/first_fit.h"
#include "packer/instance.h"

namespace cucache {

Plan PlanOffsets(const PlanProblem& problem, const PlanBudget& /*budget*/) {
  const detail::Instance instance(problem);
  const detail::Offsets offsets =
      FirstFit(instance, LargestFirst(instance)).offsets;
  Plan plan;
  plan.offsets.assign(offsets.begin(), offsets.end());
  plan.total = instance.Total(offsets);
  plan.lower_bound = instance.lower_bound;
  plan.optimal = plan.total == plan.lower_bound;
  if (plan.total > problem.capacity.value_or(plan.total)) {
    plan.fit = Plan::Fit::kNotFound;
  }
  return plan;
}

std::size_t PlanLowerBound(const PlanProblem& problem) {
  return detail::Instance(problem).lower_bound;
}

}  // namespace cucache
