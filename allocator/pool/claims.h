// How a refill takes memory out of a heap's lists, to lend it or to give it
// back, and how it enters what the driver gave.
#pragma once

#include "pool/heap.h"

namespace cucache::detail {

// Claimed blocks, each with the work that still uses it. Those that are left at
// its end join the pending, so that no failure loses one.
class Claims : public std::list<Pending> {
 public:
  explicit Claims(Heap& heap) : heap_(heap) {}
  Claims(const Claims&) = delete;
  Claims& operator=(const Claims&) = delete;
  ~Claims() {
    if (empty()) return;
    heap_.With([&](Holdings& held) {
      held.pending.splice(held.pending.end(), *this);
    });
  }

 private:
  Heap& heap_;
};

// Memory that the request may use with no CUDA call, or null.
Block* ClaimReady(Holdings& held, const BlockRequest& request,
                  const Want& want);
// Memory that other streams may still be using, if there is any.
void ClaimBusy(Holdings& held, const BlockRequest& request, const Want& want,
               Claims* claims);
// The free segment that would serve the request, but is too large to cut.
void ClaimTooLarge(Holdings& held, const BlockRequest& request,
                   const Want& want, Claims* claims);

// Which whole segments and chunks are to go back to the driver.
struct Surplus {
  std::size_t enough = kUnlimited;
  std::size_t floor = 0;           // At least this much stays held.
  bool idle_only = false;          // None that would have to be waited for.
  std::size_t under = kUnlimited;  // Only from spans that are smaller.
};
void ClaimSurplus(Holdings& held, const Surplus& surplus, Claims* claims);
// A claimed block has gone back to the driver.
void Forget(Holdings& held, Block* block);
// All memory has, live blocks included.
void ForgetAll(Holdings& held);

// Enters new memory as a span, and returns that. If it throws, the memory has
// not been entered.
Block* Enter(Holdings& held, const Obtained& got, Zone zone, Lane& lane);

}  // namespace cucache::detail
