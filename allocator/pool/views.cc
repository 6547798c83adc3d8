#include "pool/views.h"

#include <algorithm>

#include "policy/tuning.h"

namespace cucache::detail {

void Views::Add(const ViewAddresses& addresses, std::vector<Range> runs) {
  views_.push_back(
      {.addresses = addresses, .runs = std::move(runs), .last_used = ++clock_});
  View* oldest = &views_.back();
  std::size_t count = 0;
  for (View& view : views_) {
    if (view.retired) continue;
    ++count;
    if (view.live == 0 && view.last_used < oldest->last_used) oldest = &view;
  }
  if (count > tuning::kViews && oldest != &views_.back()) {
    oldest->retired = true;
  }
}

void Views::ListFree(const UsableMemory& usable) {
  firsts_.clear();
  free_.clear();
  usable.ForEachRun([&](Block* first, const Block* last) {
    // Only what reaches the end of a chunk can be in a view.
    if (RoundUp(first->address, tuning::kPage) <= last->end()) {
      firsts_.push_back(first);
    }
  });
  std::sort(firsts_.begin(), firsts_.end(),
            [](Block* a, Block* b) { return a->address < b->address; });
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

ViewPlan Views::Plan(const Chunks& chunks, const UsableMemory& usable,
                     std::size_t size, std::size_t alignment) {
  if (alignment > tuning::kPage) return {};
  ListFree(usable);
  return PlanView(chunks, free_, size, alignment);
}

Block* Views::Claim(Arena& arena, const UsableMemory& usable, std::size_t size,
                    std::size_t alignment) {
  if (views_.empty() || alignment > tuning::kPage || usable.bytes() < size) {
    return nullptr;
  }
  ListFree(usable);
  for (View& view : views_) {
    if (view.retired || view.addresses.range.size < size) continue;
    const std::optional<std::size_t> offset =
        FindInView(view.runs, free_, size, alignment);
    if (!offset) continue;

    // Whatever may throw comes first.
    if (spares_.empty()) spares_.emplace_back();
    spares_.front().pieces.reserve(view.runs.size());
    arena.ExpectSplits(2 * view.runs.size() + 2);
    blocks_.splice(blocks_.begin(), spares_, spares_.begin());
    StitchedBlock& block = blocks_.front();
    block.address = view.addresses.range.address + *offset;
    block.size = size;
    block.zone = kViewZone;
    block.view = &view;
    block.self = blocks_.begin();
    ++view.live;
    view.last_used = ++clock_;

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

void Views::Dissolve(StitchedBlock* block, const Destination& destination) {
  View& view = *block->view;
  std::erase_if(view.after,
                [](const Dependency& work) { return work.finished(); });
  for (const Dependency& work : destination.after) {
    Depend(&view.after, *work.timeline, work.stamp);
  }
  if (Timeline* own = destination.caller.timeline) Depend(&view.after, *own);
  Unite(&view.graphs, destination.graphs);
  --view.live;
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

std::list<View> Views::TakeSpent() {
  std::list<View> spent;
  for (auto next = views_.begin(); next != views_.end();) {
    const auto view = next++;
    if (view->retired && view->live == 0 &&
        DependOnReleased(&view->after, view->graphs)) {
      spent.splice(spent.end(), views_, view);
    }
  }
  return spent;
}

const View* Views::At(Address address) const {
  for (const View& view : views_) {
    const Range range = view.addresses.range;
    if (address - range.address < range.size) return &view;
  }
  return nullptr;
}

}  // namespace cucache::detail
