// A diagnosis in plain words, for the terminal, the JSON and the page alike.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "trace/diagnose/diagnosis.h"
#include "trace/trace.h"

namespace cucache::trace {

// "device 0", or "pinned memory on device 0".
std::string PoolName(const TracePool& pool);

// Who reserved what the file says was reserved: "PyTorch" or "the program".
std::string ReserverName(const Trace& trace);

// "Out of memory: fragmentation".
std::string Headline(const Diagnosis& diagnosis);

// Whole sentences: what happened, who did it, and what would have fitted.
std::vector<std::string> Explanation(const Trace& trace,
                                     const Diagnosis& diagnosis);

}  // namespace cucache::trace
