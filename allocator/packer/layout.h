// Where tenants should live, under each strategy. Nothing here moves a tenant
// or calls the allocator.
#pragma once

#include <cstddef>
#include <vector>

#include "packer/tenants.h"

namespace cucache::detail {

// Blocks yet to be taken, and each tenant's place in them.
struct PackedLayout {
  struct Block {
    std::size_t bytes = 0;
    std::size_t alignment = kMinAlignment;
  };
  struct Place {
    std::size_t block = 0;
    std::size_t offset = 0;
  };

  std::size_t Total() const;

  std::vector<Block> blocks;
  std::vector<Place> places;
};

// Dependencies on tenants outside the list are left out.
PlanProblem ToProblem(const Tenants& tenants);

PackedLayout PlanLayout(const PlanProblem& problem, PackStrategy strategy,
                        const PlanBudget& budget);

// Homes side by side in `blocks`, filling the largest first so that others fall
// empty. Empty if the greedy pass cannot house everyone.
std::vector<Home> Squeeze(const PlanProblem& problem, RealBlocks blocks);

// The tightest room in the blocks held for a new tenant, which has no lifetime.
// Without any, the home has no block.
Home FindRoom(const Tenant& tenant);

}  // namespace cucache::detail
