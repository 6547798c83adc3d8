// Free memory on its way from one stream to another: what work is in its way,
// and where it goes once that has finished. Handoff asks CUDA in between.
#pragma once

#include "pool/holdings.h"

namespace cucache::detail {

// Only spans pass between streams, so one of these comes first.
// Returns whether anything was cached.
bool MergeEveryCache(Holdings& held);
// Those within the breadth, but for `asker`'s.
void MergeCaches(Holdings& held, Breadth breadth, StreamKey asker);
// Of those, the ones that no stream will come back for.
void MergeAbandonedCaches(Holdings& held, Breadth breadth, StreamKey asker);

// The work that stands between a stream and the pool's other free memory. What
// deferred frees hold back is left out.
struct Outstanding {
  Prerequisites others;
  Prerequisites own;     // What uses the stream's own free memory.
  bool nothing = false;  // There is no such memory, nor any other lane.
};
Outstanding FindOutstanding(Holdings& held, Breadth breadth, StreamKey asker);
// What deferred frees are waiting for, if it is more than their own device.
Prerequisites FindDeferred(Holdings& held);
// The free bytes that busy streams keep from each other.
std::size_t InFlight(Holdings& held, const Lane& home);

// Makes idle the memory whose work has finished, but for `asker`'s, and drops
// the lanes that are left empty.
void Sweep(Holdings& held, Breadth breadth, StreamKey asker);
// The same, but gives `caller` that memory, all idle memory, and what else it
// follows.
void Adopt(Holdings& held, Breadth breadth, const Caller& caller);
// Only the blocks that are in no lane.
void SweepWaiting(Holdings& held);

}  // namespace cucache::detail
