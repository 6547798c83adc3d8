// A one-thread workload, as real programs might have made it.
#pragma once

#include "bench/allocator/workload.h"

namespace bench {

// A second thread takes and frees 256 bytes first, and then stays idle.
Workload Touched(Workload workload);
// The falling half of each step runs on a second thread, as autograd's does.
Workload Backward(Workload workload);
// Each step runs on the next of eight threads.
Workload Pooled(Workload workload);
// Five passes, in each of which every distinct size moves afresh by up to 10%.
Workload Jittered(const Workload& workload);

}  // namespace bench
