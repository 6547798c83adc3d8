// The freed memory that graphs keep. Its heap's lock guards it.
//
// Within a capture each stream has a lane, so that blocks split and merge as
// they do outside. When the capture's scope closes, those lanes' spans are
// parked with the other blocks that wait for their graphs to be released.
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
  // Keeps a claimed block until all of `graphs` are released.
  void Park(Pending pending, Graphs graphs);
  // A scope of `graph` has closed.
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
  };

  // By capture and by stream.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Branch> branches_;
  std::list<Parked> parked_;
  std::size_t parked_bytes_ = 0;
};

}  // namespace cucache::detail
