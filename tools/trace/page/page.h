#pragma once

#include <string>

#include "trace/diagnose/diagnosis.h"
#include "trace/trace.h"

namespace cucache::trace {

// One HTML page that fetches nothing. `diagnosis` was made for a page, from
// `whole`, which is the whole program of `recorded`.
std::string RenderPage(const Trace& recorded, const Trace& whole,
                       const Diagnosis& diagnosis);

}  // namespace cucache::trace
