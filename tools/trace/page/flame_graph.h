#pragma once

#include <string>

#include "trace/diagnose/holders.h"
#include "trace/diagnose/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

// The moment's memory by call stack, outermost frames at the top. The request
// that failed and the sites that grow are marked.
std::string FlameGraph(const Trace& trace, const Moment& moment,
                       const GrowingSites& growing);

}  // namespace cucache::trace
