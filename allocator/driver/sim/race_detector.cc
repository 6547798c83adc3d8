#include "driver/sim/race_detector.h"

#include <algorithm>

namespace cucache::detail::sim {

void RaceDetector::Add(std::span<const Use> uses, const Position& position) {
  std::vector<Extent> all_extents;
  for (const Use& use : uses) {
    if (use.bytes == 0) continue;
    const std::vector<Extent> extents = memory_.Extents(use);
    if (const std::string other = Conflict(use, extents, position);
        !other.empty()) {
      log_.Add(Violation::Kind::kRace,
               "a " + Describe(use) + " on stream " +
                   std::to_string(position.last.timeline) +
                   " is not ordered after " + other);
    }
    by_address_.Add(AddressOf(use.pointer), use.bytes, use.write, position);
    for (const Extent& extent : extents) {
      by_physical_.Add(extent.start, extent.use.bytes, use.write, position);
      all_extents.push_back(extent);
    }
  }
  CheckAliasesWithin(std::move(all_extents));
}

void RaceDetector::CheckHost(const Use& use) {
  const std::string other = Conflict(use, memory_.Extents(use), {});
  if (!other.empty()) {
    log_.Add(Violation::Kind::kRace,
             "the host's " + Describe(use) + " does not wait for " + other);
  }
}

void RaceDetector::Retire(const void* pointer, std::size_t bytes) {
  const std::string other = Conflict(Simulator::Writes(pointer, bytes), {}, {});
  if (!other.empty()) {
    log_.Add(Violation::Kind::kUseAfterRelease,
             std::to_string(bytes) + " bytes at " + Hex(pointer) +
                 " went back to the driver during " + other);
  }
  by_address_.Erase(AddressOf(pointer), AddressOf(pointer) + bytes);
}

std::string RaceDetector::Conflict(const Use& use,
                                   std::span<const Extent> extents,
                                   const Position& position) const {
  if (const auto other = by_address_.Conflict(AddressOf(use.pointer), use.bytes,
                                              use.write, position)) {
    return "an unfinished " +
           Describe({PointerTo(other->start), other->bytes, other->write}) +
           " on stream " + std::to_string(other->work.timeline);
  }
  for (const Extent& extent : extents) {
    if (const auto other = by_physical_.Conflict(extent.start, extent.use.bytes,
                                                 use.write, position)) {
      return std::string("an unfinished ") + (other->write ? "write" : "read") +
             " of the same memory through another mapping, on stream " +
             std::to_string(other->work.timeline);
    }
  }
  return "";
}

void RaceDetector::CheckAliasesWithin(std::vector<Extent> extents) {
  std::ranges::sort(extents, {}, &Extent::start);
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    const PhysicalAddress end = a->start + a->use.bytes;
    for (auto b = a + 1; b != extents.end() && b->start < end; ++b) {
      const bool same_mapping = AddressOf(a->use.pointer) - a->start ==
                                AddressOf(b->use.pointer) - b->start;
      if (same_mapping || !(a->use.write || b->use.write)) continue;
      log_.Add(Violation::Kind::kRace,
               "one piece of work makes a " + Describe(a->use) + " and a " +
                   Describe(b->use) + ", which are the same memory");
      return;
    }
  }
}

}  // namespace cucache::detail::sim
