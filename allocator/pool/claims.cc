#include "pool/claims.h"

#include <algorithm>

namespace cucache::detail {
namespace {

// Claims what `cut` takes out of a span of `lane`.
template <typename Cut>
void ClaimFrom(const Lane& lane, const Block& span, Claims* claims, Cut cut) {
  std::list<Pending> claim(1);
  if (lane.timeline != nullptr) {
    claim.front().after = {{lane.timeline, span.stamp}};
  }
  claim.front().block = cut();
  claims->splice(claims->end(), claim);
}

bool ClaimPending(Holdings& held, const BlockRequest& request, const Want& want,
                  Claims* claims) {
  const auto entry = std::find_if(
      held.pending.begin(), held.pending.end(), [&](const Pending& each) {
        return !each.deferred &&
               (each.home == 0 || each.home == request.asker()) &&
               each.block->Padding(want.alignment) == 0 &&
               want.Suits(*each.block);
      });
  if (entry == held.pending.end()) return false;
  if (const std::size_t bytes = want.BytesOf(*entry->block);
      bytes < entry->block->size) {
    std::list<Pending> rest{*entry};
    rest.front().block = held.arena().Split(entry->block, bytes);
    held.pending.splice(entry, rest);
  }
  claims->splice(claims->end(), held.pending, entry);
  return true;
}

}  // namespace

Block* ClaimReady(Holdings& held, const BlockRequest& request,
                  const Want& want) {
  const UsableMemory usable = held.UsableBy(request);
  for (Lane* lane : usable.lanes()) {
    if (lane == nullptr) continue;
    if (lane == &held.lanes.idle() && want.whole_up_to == 0) {
      if (Block* block = usable.ClaimJoined(held.arena(), want)) return block;
    }
    if (Block* span = SearchSpans(*lane->spans, want)) {
      return held.inventory.Claim(*lane, span, want);
    }
  }
  const Lane& home = held.HomeOf(request);
  for (const auto& lane : held.lanes.of_streams()) {
    if (lane.get() == &home || !home.Follows(*lane->timeline, lane->earliest)) {
      continue;
    }
    Block* span = SearchSpans(*lane->spans, want);
    if (span != nullptr && home.Follows(*lane->timeline, span->stamp)) {
      return held.inventory.Claim(*lane, span, want);
    }
  }
  return ClaimStitched(held, request);
}

void ClaimBusy(Holdings& held, const BlockRequest& request, const Want& want,
               Claims* claims) {
  if (ClaimPending(held, request, want, claims)) return;
  // From the lane with the most to spare, which is least likely to miss it.
  const Lane& home = held.HomeOf(request);
  Lane* richest = nullptr;
  Block* span = nullptr;
  for (const auto& lane : held.lanes.of_streams()) {
    // What only a wait for the device can free is left to the last resort.
    if (lane.get() == &home || lane->timeline->role() == Role::kDevice ||
        (richest && lane->bytes() <= richest->bytes())) {
      continue;
    }
    if (Block* fit = SearchSpans(*lane->spans, want)) {
      richest = lane.get();
      span = fit;
    }
  }
  if (span == nullptr) return;
  ClaimFrom(*richest, *span, claims,
            [&] { return held.inventory.Claim(*richest, span, want); });
}

void ClaimTooLarge(Holdings& held, const BlockRequest& request,
                   const Want& want, Claims* claims) {
  for (Lane* lane : {&held.HomeOf(request), &held.lanes.idle()}) {
    if (RoleOf(lane->key) == Role::kGraph) continue;
    Block* span =
        SearchSpans(*lane->spans, {want.size, want.alignment, want.zone});
    if (span != nullptr &&
        want.crowding.TooLargeToCut(*span, want.size, want.alignment)) {
      return ClaimFrom(*lane, *span, claims, [&] {
        lane->spans->Remove(span);
        return span;
      });
    }
  }
}

void ClaimSurplus(Holdings& held, const Surplus& surplus, Claims* claims) {
  const Chunks& chunks = held.views.chunks();
  std::size_t enough = surplus.enough;
  std::size_t most = Minus(held.accounts().held, surplus.floor);
  held.lanes.ForEach([&](Lane& lane) {
    if (surplus.idle_only && lane.timeline != nullptr) return;
    std::vector<Block*> spans = lane.spans->List(
        std::min(tuning::kPage, held.arena().smallest_region()));
    std::stable_sort(spans.begin(), spans.end(), [](Block* a, Block* b) {
      return a->bin % kBins < b->bin % kBins;
    });
    for (; !spans.empty() && enough > 0; spans.pop_back()) {
      Block* span = spans.back();
      const bool mapped = chunks.At(span->address).size != 0;
      const Range range = mapped ? chunks.Within(span->range(), enough, most)
                          : Arena::IsWholeRegion(span) ? span->range()
                                                       : Range{};
      if (range.size == 0 || DriverFootprint(range.size) > most ||
          span->size >= surplus.under) {
        continue;
      }
      ClaimFrom(lane, *span, claims, [&] {
        return held.arena().Cut(*lane.spans, span,
                                range.address - span->address, range.size);
      });
      enough = Minus(enough, range.size);
      most -= DriverFootprint(range.size);
    }
  });
}

void Forget(Holdings& held, Block* block) {
  held.inventory.CountReturned(*block);
  Chunks& chunks = held.views.chunks();
  if (chunks.At(block->address).size != 0) {
    chunks.Empty(held.arena(), block);
  } else {
    held.arena().RemoveRegion(block);
  }
}

void ForgetAll(Holdings& held) {
  held.lanes.ForEach([](Lane& lane) {
    lane.cache.Clear();
    lane.spans->Clear();
  });
  held.held_back.Clear();
  held.pending.clear();
  held.deferred_bytes = 0;
  held.graphs = {};
  held.views = {};
  held.users.clear();
  held.inventory.Clear();
  held.lanes.DropEmpty(kIdleKey);
}

Block* Enter(Holdings& held, const Obtained& got, Zone zone, Lane& lane) {
  Arena& arena = held.arena();
  Chunks& chunks = held.views.chunks();
  if (const auto [address, size] = got.reservation; size != 0) {
    chunks.AddHole(arena.AddRegion(address, size, zone));
  }
  Block* fresh =
      got.chunk_size != 0
          ? chunks.Fill(arena, got.memory, got.chunk_size)
          : arena.AddRegion(got.memory.address, got.memory.size, zone);
  fresh->guards_start = unseen_frees_possible && got.chunk_size == 0 &&
                        held.inventory.policy().source != Source::kDirect;
  held.inventory.CountObtained(*fresh);
  return held.inventory.Merge(lane, fresh, 0);
}

}  // namespace cucache::detail
