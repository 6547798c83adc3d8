// Gives memory and views back to the driver, once no work can be using them.
// One thread at a time uses it, under its pool's mutex.
#pragma once

#include "pool/claims.h"
#include "pool/handoff.h"
#include "source/source.h"

namespace cucache::detail {

class Releaser {
 public:
  Releaser(Heap& heap, Handoff& handoff, MemorySource& source,
           const SourceSettings& settings)
      : heap_(heap), handoff_(handoff), source_(source), settings_(settings) {}

  // Each stops at the first failure, and keeps what is left.
  Status Release(const Surplus& surplus);
  Status Release(Claims* claims);
  // Everything, live or not. All work must have finished.
  void ReleaseAll();

  // Unmaps up to `most` retired views whose work has finished. It waits for
  // that work if told to, or if too many have piled up.
  void UnmapSpentViews(std::size_t most, bool wait);

  // Throws DriverError unless a call succeeded, or was skipped for the sake of
  // a capture or because the process is ending.
  void Check(Status status, const char* action) const;

 private:
  // Makes a call that would ruin a capture, unless there is one.
  template <typename Call>
  Status OutsideCaptures(Call call) const;

  Heap& heap_;
  Handoff& handoff_;
  MemorySource& source_;
  const SourceSettings settings_;
  std::list<View> spent_views_;  // Still mapped; oldest first.
};

}  // namespace cucache::detail
