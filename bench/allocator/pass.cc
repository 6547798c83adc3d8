#include "bench/allocator/pass.h"

#include <algorithm>
#include <stdexcept>

namespace bench {

Pass::Pass(const Entry& entry, const Workload& workload)
    : workload_(workload), slots_(workload.slots), contestant_(entry.make()) {}

Pass::~Pass() {
  const auto done = std::span(workload_.ops).first(done_);
  contestant_->Replay(ClosingFrees(done, slots_.size()), slots_.data());
}

bool Pass::Advance(std::size_t count) {
  const std::size_t goal =
      done_ + std::min(count, workload_.ops.size() - done_);
  done_ = crew_.Run(workload_, done_, goal, [&](std::span<const Op> ops) {
    return contestant_->Replay(ops, slots_.data());
  });
  return done_ == goal;
}

void Pass::MustAdvance(std::size_t count) {
  if (!Advance(count)) {
    throw std::runtime_error("out of memory at operation " +
                             std::to_string(done_ + 1));
  }
}

}  // namespace bench
