#pragma once

#include <string>

#include "trace/page/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

// One HTML page that fetches nothing and has no script.
std::string RenderPage(const Trace& trace, const Profile& profile);

}  // namespace cucache::trace
