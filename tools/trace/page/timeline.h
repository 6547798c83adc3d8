#pragma once

#include <string>

#include "trace/diagnose/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

// A pool's memory and driver calls over the trace, as data for the page's
// script to draw. `profile` is one of `all`'s.
std::string Timeline(const Trace& trace, const Profile& all,
                     const PoolProfile& profile);

}  // namespace cucache::trace
