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

// " from SITE", if the site has a name.
std::string From(const Trace& trace, std::uint32_t site);

// "a device of 4.07 GiB", with "or more" for a floor.
std::string NeededDevice(std::size_t bytes, const Diagnosis& diagnosis);

// Whether the verdict is about PyTorch's own allocator, and so comes before
// anything about cucache.
bool IsAboutPyTorch(const Trace& trace, const Diagnosis& diagnosis);

// "Out of memory because of fragmentation".
std::string Headline(const Diagnosis& diagnosis);

// Whole sentences: what happened, what was wasted, and who did it.
std::vector<std::string> Explanation(const Trace& trace,
                                     const Diagnosis& diagnosis);

}  // namespace cucache::trace
