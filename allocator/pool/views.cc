#include "pool/views.h"

#include <algorithm>

#include "policy/tuning.h"

namespace cucache::detail {

void Views::ChooseHole(const UsableMemory& usable, std::size_t alignment,
                       Shortage* shortage) const {
  for (const auto& [address, hole] : chunks_.holes()) {
    const Address end =
        RoundUp(usable.RunStart(hole)->address, alignment) + shortage->size;
    if (hole->zone != shortage->zone || end > usable.RunEnd(hole)->end()) {
      continue;
    }
    const std::size_t to_map = std::clamp(
        RoundUp(Minus(end, address), tuning::kPage), tuning::kPage, hole->size);
    if (shortage->hole.size == 0 || to_map < shortage->to_map) {
      shortage->hole = hole->range();
      shortage->to_map = to_map;
    }
  }
}

void Views::Assess(const Accounts& accounts, const UsableMemory& usable,
                   std::size_t alignment, Stitching stitching,
                   std::uint64_t now, Shortage* shortage) {
  ChooseHole(usable, alignment, shortage);
  shortage->views_are_dear = AreDear(now);
  // The first is the quicker to tell, and mostly enough.
  if (!ShouldStitch(accounts, *shortage, usable.bytes(), stitching)) return;
  const std::size_t bytes =
      Plan(usable, shortage->size, alignment, stitching).bytes;
  if (!ShouldStitch(accounts, *shortage, bytes, stitching)) return;
  shortage->stitch = true;
  shortage->to_map = RoundUp(Minus(shortage->size, bytes), tuning::kPage);
}

void Views::Add(std::list<View>* fresh, std::uint64_t now) {
  made_.Count(now);
  views_.splice(views_.end(), *fresh);
  views_.back().last_used = now;
  View* oldest = &views_.back();
  std::size_t count = 0;
  for (View& view : views_) {
    view.retired |= view.live == 0 && now - view.last_used > tuning::kViewLife;
    if (view.retired) continue;
    ++count;
    if (view.live == 0 && view.last_used < oldest->last_used) oldest = &view;
  }
  if (count > tuning::kViews && oldest != &views_.back()) {
    oldest->retired = true;
  }
}

void Views::ListFree(const UsableMemory& usable, std::size_t size,
                     Stitching stitching) {
  firsts_.clear();
  free_.clear();
  const std::size_t least =
      stitching == Stitching::kIfPossible ? 0 : size / tuning::kViewPieceShare;
  usable.ForEachLarge(least, [&](Block* span) {
    Block* first = usable.RunStart(span);
    // Only what reaches the end of a chunk can be in a view.
    if (RoundUp(first->address, tuning::kPage) <= usable.RunEnd(span)->end()) {
      firsts_.push_back(first);
    }
  });
  std::sort(firsts_.begin(), firsts_.end(),
            [](Block* a, Block* b) { return a->address < b->address; });
  firsts_.erase(std::unique(firsts_.begin(), firsts_.end()), firsts_.end());
  for (Block* first : firsts_) {
    free_.push_back(
        {first->address, usable.RunEnd(first)->end() - first->address});
  }
}

// A claim keeps the record of the lowest span that it touches, so this leads to
// the rest of the range even after part of it has been claimed.
Block* Views::FirstSpanAt(Address address) const {
  const auto range = std::partition_point(
      free_.begin(), free_.end(),
      [&](const Range& each) { return each.end() <= address; });
  return firsts_[range - free_.begin()];
}

ViewPlan Views::Plan(const UsableMemory& usable, std::size_t size,
                     std::size_t alignment, Stitching stitching) {
  if (alignment > tuning::kPage) return {};
  ListFree(usable, size, stitching);
  return PlanView(chunks_, free_, size, alignment);
}

Block* Views::Claim(Arena& arena, const UsableMemory& usable, std::size_t size,
                    std::size_t alignment, Stitching stitching,
                    std::uint64_t now) {
  if (views_.empty() || alignment > tuning::kPage || usable.bytes() < size) {
    return nullptr;
  }
  ListFree(usable, size, stitching);
  for (View& view : views_) {
    if (view.retired || view.addresses.size < size) continue;
    const std::optional<std::size_t> offset =
        FindInView(view.runs, free_, size, alignment);
    if (!offset) continue;

    // Whatever may throw comes first.
    if (spares_.empty()) spares_.emplace_back();
    spares_.front().pieces.reserve(view.runs.size());
    arena.ExpectSplits(2 * view.runs.size() + 2);
    blocks_.splice(blocks_.begin(), spares_, spares_.begin());
    StitchedBlock& block = blocks_.front();
    block.address = view.addresses.address + *offset;
    block.size = size;
    block.zone = kViewZone;
    block.view = &view;
    block.self = blocks_.begin();
    ++view.live;
    view.last_used = now;

    std::size_t skip = *offset;
    for (auto run = view.runs.begin(); size > 0; ++run) {
      const Range piece{run->address + skip,
                        std::min(Minus(run->size, skip), size)};
      skip = Minus(skip, run->size);
      if (piece.size == 0) continue;
      block.pieces.push_back(
          usable.Claim(arena, FirstSpanAt(piece.address), piece));
      size -= piece.size;
    }
    return &block;
  }
  return nullptr;
}

void Views::AddUsers(const StitchedBlock& block, Timeline* freer,
                     const Destination& destination) {
  View& view = *block.view;
  // A view may serve for ever, so it forgets those who have done with it.
  std::erase_if(view.graphs, [&](const auto& graph) {
    return DependOnReleased(&view.after, {graph});
  });
  std::erase_if(view.after,
                [](const Prerequisite& work) { return work.finished(); });
  for (const Prerequisite& work : destination.after) {
    Depend(&view.after, *work.timeline, work.stamp);
  }
  if (freer != nullptr) Depend(&view.after, *freer);
  Unite(&view.graphs, destination.graphs);
}

void Views::Dissolve(StitchedBlock* block) {
  --block->view->live;
  block->pieces.clear();
  spares_.splice(spares_.begin(), blocks_, block->self);
}

void Views::Retire(Range memory) {
  for (View& view : views_) {
    view.retired |=
        std::any_of(view.runs.begin(), view.runs.end(), [&](Range run) {
          return run.address < memory.end() && memory.address < run.end();
        });
  }
}

void Views::TakeSpent(std::list<View>* spent) {
  for (auto next = views_.begin(); next != views_.end();) {
    const auto view = next++;
    if (view->retired && view->live == 0 &&
        DependOnReleased(&view->after, view->graphs)) {
      spent->splice(spent->end(), views_, view);
    }
  }
}

const View* Views::At(Address address) const {
  for (const View& view : views_) {
    const Range range = view.addresses;
    if (address - range.address < range.size) return &view;
  }
  return nullptr;
}

}  // namespace cucache::detail
