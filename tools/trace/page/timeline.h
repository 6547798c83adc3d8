#pragma once

#include <string>

#include "trace/diagnose/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

// Each pool's memory and driver calls over the trace, on one axis, as data for
// the page's script to draw.
std::string Timeline(const Trace& trace, const Profile& profile);

}  // namespace cucache::trace
