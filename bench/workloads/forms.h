// A workload, as real programs might have made it.
#pragma once

#include "bench/workloads/workload.h"

namespace bench {

Workload OnOneThread(Workload workload);
// A second thread takes and frees 256 bytes first, and then stays idle.
Workload Touched(Workload workload);
// The falling half of each step runs on a second thread, as autograd's does.
Workload Backward(Workload workload);
// Each step runs on the next of eight threads.
Workload Pooled(Workload workload);
// Every size is multiplied by `factor`.
Workload Resized(Workload workload, double factor);
// Each distinct size moves by up to 10%, afresh for each seed and pass.
Workload Jittered(Workload workload, std::uint64_t seed, std::size_t pass);

}  // namespace bench
