// Chunks of `mapped` at further addresses.
#include "source/mapped.h"

namespace cucache::detail {

Status MappedSource::MapView(std::span<const Range> runs, Range* view) {
  std::size_t size = 0;
  for (const Range& run : runs) size += run.size;
  // Without addresses the pool can still grow.
  if (Reserve(size, view) != Status::kSuccess) return Status::kNotSupported;

  Status status = Status::kSuccess;
  Address at = view->address;
  try {
    for (const Range& run : runs) {
      for (auto chunk = chunks_.find(run.address);
           chunk != chunks_.end() && chunk->first < run.end() &&
           status == Status::kSuccess;
           at += chunk++->second.size) {
        status = Recorded(aliases_, [&](Address& alias, Range& behind) {
          alias = at;
          behind = {chunk->first, chunk->second.size};
          return Call(&Driver::Map, PointerTo(at), behind.size,
                      chunk->second.handle);
        });
      }
    }
    // After a refused grant the pool grows instead, and so learns what to do
    // without.
    if (status == Status::kSuccess &&
        Call(&Driver::GrantAccess, PointerTo(view->address), size) !=
            Status::kSuccess) {
      status = Status::kNotSupported;
    }
  } catch (...) {
    UnmapView(*view);
    throw;
  }
  if (status != Status::kSuccess) UnmapView(*view);
  return status;
}

Status MappedSource::UnmapView(Range view) {
  const Status status = UnmapAliasesIn(view);
  if (status == Status::kSuccess) Unreserve(view);
  return status;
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
