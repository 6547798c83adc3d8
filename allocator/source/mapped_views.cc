// Chunks of `mapped` at further addresses.
#include "source/mapped.h"

namespace cucache::detail {

Status MappedSource::MapView(std::span<const Range> runs, ViewAddresses* view) {
  std::size_t size = 0;
  for (const Range& run : runs) size += run.size;
  if (view_room_.range.size < size) {
    Range reservation;
    // Without addresses the pool can still grow.
    if (Reserve(size, &reservation) != Status::kSuccess) {
      return Status::kNotSupported;
    }
    if (view_room_.reservation != 0) ForgetView(view_room_.reservation);
    view_room_ = {reservation, reservation.address};
    views_[reservation.address] = 1;  // The room counts as one.
  }
  *view = {{view_room_.range.address, size}, view_room_.reservation};
  view_room_.range = {view->range.end(), view_room_.range.size - size};
  ++views_[view->reservation];

  Status status = Status::kSuccess;
  Address at = view->range.address;
  for (const Range& run : runs) {
    for (auto chunk = chunks_.find(run.address);
         chunk != chunks_.end() && chunk->first < run.end() &&
         status == Status::kSuccess;
         ++chunk) {
      const auto [bytes, handle] = chunk->second;
      status = Call(&Driver::Map, PointerTo(at), bytes, handle);
      if (status == Status::kSuccess) aliases_[at] = {chunk->first, bytes};
      at += bytes;
    }
  }
  if (status == Status::kSuccess) {
    status = Call(&Driver::GrantAccess, PointerTo(view->range.address), size);
  }
  if (status != Status::kSuccess) UnmapView(*view);
  return status;
}

Status MappedSource::UnmapView(const ViewAddresses& view) {
  const Status status = UnmapAliasesIn(view.range);
  if (status == Status::kSuccess) ForgetView(view.reservation);
  return status;
}

void MappedSource::ForgetView(Address reservation) {
  if (--views_[reservation] > 0) return;
  views_.erase(reservation);
  Unreserve({reservation, reservations_.at(reservation)});
}

Status MappedSource::UnmapAliasesIn(Range addresses) {
  auto first = aliases_.lower_bound(addresses.address);
  while (first != aliases_.end() && first->first < addresses.end()) {
    // One call may span several mappings, but not a gap.
    Range joined{first->first, 0};
    auto last = first;
    for (; last != aliases_.end() && last->first == joined.end() &&
           joined.end() < addresses.end();
         ++last) {
      joined.size += last->second.size;
    }
    const Status status =
        Undo(&Driver::Unmap, PointerTo(joined.address), joined.size);
    if (status != Status::kSuccess) return status;
    first = aliases_.erase(first, last);
  }
  return Status::kSuccess;
}

Status MappedSource::UnmapAliasesOf(Range memory) {
  for (auto next = aliases_.begin(); next != aliases_.end();) {
    const auto [address, chunk] = *next++;
    if (chunk.address - memory.address >= memory.size) continue;
    const Status status = UnmapAliasesIn({address, chunk.size});
    if (status != Status::kSuccess) return status;
  }
  return Status::kSuccess;
}

}  // namespace cucache::detail
