// The freed memory that graphs keep. Its heap's lock guards it.
//
// Within a capture each stream has a lane, so that blocks split and merge as
// they do outside. When the capture is taken to be over, those lanes' spans are
// parked with the other blocks that wait for their graphs to be released.
// While a later scope of the same GraphPool is open, they lie in a lane that
// all its streams share.
#pragma once

#include <list>
#include <map>

#include "core/arena.h"
#include "pool/lanes.h"
#include "pool/request.h"

namespace cucache::detail {

class GraphPools {
 public:
  // The lane of `caller`'s stream within its capture, for `graphs`.
  Lane& BranchOf(const Caller& caller, const Graphs& graphs);
  // What earlier captures of these graphs have left for this one, or null.
  Lane* SharedBy(const Graphs& graphs);
  // Keeps claimed blocks until all of `graphs` are released: all of them, or if
  // it throws, none. If they are `shareable`, later captures of those graphs
  // may have them sooner.
  void Park(const std::list<Pending>& blocks, const Graphs& graphs,
            bool shareable);

  // The work that keeps shareable blocks from the next capture of `graph`.
  Prerequisites WorkBefore(const GraphMemory& graph) const;
  // A scope of `graph` opens, and closes.
  void Open(Arena& arena, const std::shared_ptr<GraphMemory>& graph);
  void Close(const GraphMemory& graph);
  // Moves the blocks whose graphs have all been released to `pending`.
  void Unpark(std::list<Pending>* pending);

  std::vector<const Lane*> lanes() const;
  std::size_t parked_bytes() const { return parked_bytes_; }

 private:
  struct Branch {
    Lane lane{NewKey(Role::kGraph)};
    Graphs graphs;
  };
  struct Parked {
    Pending pending;
    Graphs graphs;
    bool shareable;

    bool SharedWithin(const GraphMemory& graph) const {
      return shareable && graphs.size() == 1 && graphs[0].get() == &graph;
    }
  };

  // Parks the spans of the branches whose graphs satisfy `is_over`.
  template <typename Predicate>
  void CloseIf(Predicate is_over);

  // By capture and by stream; a shared lane is under capture 0 and its graph.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Branch> branches_;
  std::list<Parked> parked_;
  std::size_t parked_bytes_ = 0;
};

}  // namespace cucache::detail
