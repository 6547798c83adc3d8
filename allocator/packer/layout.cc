#include "packer/layout.h"

#include <algorithm>
#include <unordered_map>

#include "packer/first_fit.h"
#include "packer/instance.h"

namespace cucache::detail {
namespace {

// Which block each buffer starts: a colouring of the conflicts, which is first
// fit with every size 1. Largest first, so that small buffers join large ones.
Offsets Colour(const PlanProblem& problem) {
  Instance instance(problem);
  const std::vector<int> order = LargestFirst(instance);
  for (Item& item : instance.items) item.size = item.alignment = 1;
  return FirstFit(instance, order).offsets;
}

}  // namespace

std::size_t PackedLayout::Total() const {
  std::size_t total = 0;
  for (const Block& block : blocks) total += block.bytes;
  return total;
}

PlanProblem ToProblem(const Tenants& tenants) {
  PlanProblem problem;
  std::unordered_map<const Tenant*, std::size_t> indices;
  for (const auto& tenant : tenants) {
    const std::size_t index = problem.buffers.size();
    problem.buffers.push_back(
        {tenant->footprint(), tenant->lifetime, tenant->alignment});
    for (const Tenant* neighbour : tenant->neighbours) {
      if (const auto found = indices.find(neighbour); found != indices.end()) {
        problem.conflicts.emplace_back(index, found->second);
      }
    }
    indices.emplace(tenant.get(), index);
  }
  // The neighbours came in the order of their addresses.
  std::sort(problem.conflicts.begin(), problem.conflicts.end());
  return problem;
}

PackedLayout PlanLayout(const PlanProblem& problem, PackStrategy strategy,
                        const PlanBudget& budget) {
  PackedLayout layout;
  if (strategy == PackStrategy::kOffset) {
    for (const std::size_t offset : PlanOffsets(problem, budget).offsets) {
      layout.places.push_back({0, offset});
    }
  } else if (strategy == PackStrategy::kZeroOffset) {
    for (const std::size_t colour : Colour(problem)) {
      layout.places.push_back({colour, 0});
    }
  } else {
    for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
      layout.places.push_back({i, 0});
    }
  }
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const auto [index, offset] = layout.places[i];
    if (index >= layout.blocks.size()) layout.blocks.resize(index + 1);
    PackedLayout::Block& block = layout.blocks[index];
    block.bytes = std::max(block.bytes, offset + problem.buffers[i].bytes);
    block.alignment = std::max(block.alignment, problem.buffers[i].alignment);
  }
  return layout;
}

std::vector<Home> Squeeze(const PlanProblem& problem, RealBlocks blocks) {
  std::stable_sort(
      blocks.begin(), blocks.end(),
      [](const auto& a, const auto& b) { return a->size() > b->size(); });
  const Instance instance(problem);
  Height alignment = 1;
  for (const Item& item : instance.items) {
    alignment = std::max(alignment, item.alignment);
  }

  // The blocks go end to end, each after a wall that no tenant can straddle,
  // and each as far past a multiple of `alignment` as it really is.
  std::vector<Extent> walls;
  Height end = 0;
  for (const auto& block : blocks) {
    const auto skew = static_cast<Height>(block->address() % alignment);
    walls.push_back({end, AlignUp(end + 1, alignment) + skew});
    end = walls.back().end + static_cast<Height>(block->size());
  }
  const Offsets offsets =
      FirstFit(instance, LargestFirst(instance), walls).offsets;
  if (instance.Total(offsets) > end) return {};

  std::vector<Home> homes;
  for (const Height offset : offsets) {
    const auto wall = std::prev(
        std::partition_point(walls.begin(), walls.end(),
                             [&](const Extent& w) { return w.end <= offset; }));
    homes.push_back({blocks[wall - walls.begin()],
                     static_cast<std::size_t>(offset - wall->end)});
  }
  return homes;
}

Home FindRoom(const Tenant& tenant) {
  const PackStrategy strategy = tenant.manager->strategy;
  if (strategy == PackStrategy::kTrivial) return {};
  std::unordered_map<const RealBlock*, std::vector<Extent>> taken;
  for (const Tenant* neighbour : tenant.neighbours) {
    const auto& [block, offset] = neighbour->home;
    if (!block) continue;
    const auto begin = static_cast<Height>(block->address() + offset);
    taken[block.get()].push_back(
        {begin, begin + static_cast<Height>(neighbour->footprint())});
  }

  Home best;
  Height best_gap = kMaxHeight;
  for (const auto& block : tenant.manager->Blocks()) {
    const auto base = static_cast<Height>(block->address());
    const auto consider = [&](Height begin, Height end) {
      const Height start = AlignUp(begin, tenant.alignment);
      if (end - start < static_cast<Height>(tenant.footprint())) return;
      if (strategy == PackStrategy::kZeroOffset && start != base) return;
      if (end - begin >= best_gap) return;
      best_gap = end - begin;
      best = {block, static_cast<std::size_t>(start - base)};
    };
    Height free_from = base;
    if (const auto found = taken.find(block.get()); found != taken.end()) {
      std::ranges::sort(found->second, {}, &Extent::begin);
      for (const Extent& extent : found->second) {
        consider(free_from, extent.begin);
        free_from = std::max(free_from, extent.end);
      }
    }
    consider(free_from, base + static_cast<Height>(block->size()));
  }
  return best;
}

}  // namespace cucache::detail
