#pragma once

#include <cstddef>
#include <string>

#include "trace/diagnose/diagnosis.h"
#include "trace/trace.h"

namespace cucache::trace {

// The plots and tables for the profile's pool of that index.
std::string PoolSections(const Trace& trace, const Diagnosis& diagnosis,
                         std::size_t index);

}  // namespace cucache::trace
