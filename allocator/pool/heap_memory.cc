// Memory on its way from and to the driver.
#include <algorithm>
#include <utility>

#include "policy/release.h"
#include "pool/heap.h"

namespace cucache::detail {
namespace {

Dependencies WorkOn(const Lane& lane, const Block& span) {
  if (lane.timeline == nullptr) return {};
  return {{lane.timeline, span.stamp}};
}

}  // namespace

Accounts Heap::accounts() const {
  const Locked lock(lock_);
  return inventory_.accounts();
}

Shortage Heap::Assess(const BlockRequest& request, bool in_flight,
                      Stitching stitching) {
  const Locked lock(lock_);
  const UsableMemory usable = UsableBy(request);
  Shortage shortage{.size = request.size,
                    .in_flight = in_flight ? InFlight(HomeOf(request)) : 0,
                    .fragments = usable.own_bytes(),
                    .for_graph = request.graphs != nullptr};

  for (const auto& [address, hole] : chunks_.holes()) {
    const Address end =
        RoundUp(usable.RunStart(hole)->address, request.alignment) +
        request.size;
    if (hole->zone != policy_.ZoneOf(request.size) ||
        end > usable.RunEnd(hole)->end()) {
      continue;
    }
    const std::size_t to_map = std::clamp(
        RoundUp(Minus(end, address), tuning::kPage), tuning::kPage, hole->size);
    if (shortage.hole.size == 0 || to_map < shortage.to_map) {
      shortage.hole = hole->range();
      shortage.to_map = to_map;
    }
  }
  if (!policy_.stitches || !ShouldStitch(inventory_.accounts(), shortage,
                                         usable.bytes(), stitching)) {
    return shortage;
  }
  const std::size_t stitchable =
      views_.Plan(chunks_, usable, request.size, request.alignment).bytes;
  if (ShouldStitch(inventory_.accounts(), shortage, stitchable, stitching)) {
    shortage.stitch = true;
    shortage.to_map = RoundUp(Minus(request.size, stitchable), tuning::kPage);
  }
  return shortage;
}

std::vector<Range> Heap::PlanView(const BlockRequest& request) {
  const Locked lock(lock_);
  ViewPlan plan =
      views_.Plan(chunks_, UsableBy(request), request.size, request.alignment);
  if (plan.bytes < request.size) return {};
  return std::move(plan.runs);
}

Block* Heap::AddView(const ViewAddresses& addresses, std::vector<Range> runs,
                     const BlockRequest& request) {
  const Locked lock(lock_);
  views_.Add(addresses, std::move(runs));
  inventory_.MergeWhenEmpty();
  return ClaimStitched(request);
}

void Heap::RetireViews(Range memory) {
  const Locked lock(lock_);
  views_.Retire(memory);
}

std::list<View> Heap::TakeSpentViews() {
  const Locked lock(lock_);
  return views_.TakeSpent();
}

Block* Heap::Commit(const Obtained& got, Zone zone,
                    const BlockRequest& request) {
  const Locked lock(lock_);
  Arena& arena = inventory_.arena();
  if (const auto [address, size] = got.reservation; size != 0) {
    chunks_.AddHole(arena.AddRegion(address, size, zone));
  }
  Block* fresh =
      got.chunk_size != 0
          ? chunks_.Fill(arena, got.memory, got.chunk_size)
          : arena.AddRegion(got.memory.address, got.memory.size, zone);
  inventory_.CountObtained(*fresh);
  inventory_.accounts().last_grown_for = request.size;

  // What is left over is the stream's, since a lane merges only its own spans.
  // Others may have it with no CUDA call for as long as it is untouched.
  Lane& lane = request.graphs != nullptr ? lanes_.idle() : HomeOf(request);
  Block* span = arena.Merge(lane.spans, fresh, 0);
  if (request.size == 0) return nullptr;
  if (got.chunk_size != 0) {
    if (Block* block = UsableBy(request).ClaimJoined(arena, zone, request.size,
                                                     request.alignment)) {
      return block;
    }
  }
  return span->Fits(request.size, request.alignment)
             ? inventory_.Claim(lane, span, request.size, request.alignment)
             : nullptr;
}

std::list<Pending> Heap::ClaimReleasable(std::size_t enough, std::size_t floor,
                                         bool idle_only) {
  const Locked lock(lock_);
  std::list<Pending> claims;
  std::size_t most = Minus(inventory_.accounts().held, floor);
  for (Lane* lane : AllLanes()) {
    if (idle_only && lane != &lanes_.idle()) break;
    std::vector<Block*> spans = lane->spans.List();
    std::erase_if(spans, [&](const Block* span) {
      return span->size < tuning::kPage && !Arena::IsWholeRegion(span);
    });
    std::stable_sort(spans.begin(), spans.end(), [](Block* a, Block* b) {
      return a->bin % kBins < b->bin % kBins;
    });
    for (; !spans.empty() && enough > 0; spans.pop_back()) {
      Block* span = spans.back();
      const bool mapped = chunks_.At(span->address).size != 0;
      const Range range = mapped ? chunks_.Within(span->range(), enough, most)
                          : Arena::IsWholeRegion(span) ? span->range()
                                                       : Range{};
      if (range.size == 0 || DriverFootprint(range.size) > most) continue;
      Pending& claim =
          claims.emplace_back(Pending{nullptr, WorkOn(*lane, *span)});
      claim.block = inventory_.arena().Cut(
          lane->spans, span, range.address - span->address, range.size);
      enough = Minus(enough, range.size);
      most -= DriverFootprint(range.size);
    }
  }
  return claims;
}

std::list<Pending> Heap::ClaimTooLarge(const BlockRequest& request) {
  const Locked lock(lock_);
  const std::size_t size = request.size;
  for (Lane* lane : {&HomeOf(request), &lanes_.idle()}) {
    Block* span = ChooseSpan<FreeSpans::kAll>(lane->spans, policy_.ZoneOf(size),
                                              size, request.alignment);
    if (span != nullptr && RoleOf(lane->key()) != Role::kGraph &&
        TooLargeToCut(policy_, inventory_.accounts(), *span, size,
                      request.alignment)) {
      std::list<Pending> claims{{span, WorkOn(*lane, *span)}};
      lane->spans.Remove(span);
      return claims;
    }
  }
  return {};
}

void Heap::Evict(std::size_t bytes) {
  const Locked lock(lock_);
  inventory_.Evict(AllLanes(), bytes);
}

void Heap::Returned(Block* block) {
  const Locked lock(lock_);
  inventory_.CountReturned(*block);
  if (chunks_.At(block->address).size != 0) {
    chunks_.Empty(inventory_.arena(), block);
  } else {
    inventory_.arena().RemoveRegion(block);
  }
}

void Heap::Clear() {
  const Locked lock(lock_);
  for (Lane* lane : AllLanes()) {
    lane->cache.Clear();
    lane->spans.Clear();
  }
  lanes_.DropEmpty(kIdleKey);
  pending_.clear();
  users_.clear();
  graphs_ = {};
  chunks_ = {};
  views_ = {};
  inventory_.Clear();
}

bool Heap::LowerFactor() {
  const Locked lock(lock_);
  Accounts& accounts = inventory_.accounts();
  const double lowered = LoweredFactor(accounts);
  return std::exchange(accounts.factor, lowered) != lowered;
}

void Heap::SetReservation(std::size_t bytes) {
  const Locked lock(lock_);
  inventory_.accounts().reservation = bytes;
}

void Heap::SetLimit(std::size_t bytes) {
  const Locked lock(lock_);
  Accounts& accounts = inventory_.accounts();
  accounts.limit = bytes;
  accounts.reservation = std::min(accounts.reservation, bytes);
  held_at_limit_ = accounts.held;
  lanes_.UnpublishAll();
}

void Heap::ResetPeakStats() {
  const Locked lock(lock_);
  inventory_.ResetPeakStats();
}

void Heap::ForgetPeak() {
  const Locked lock(lock_);
  inventory_.ForgetPeak();
}

}  // namespace cucache::detail
