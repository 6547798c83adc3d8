#pragma once

#include <vector>

#include "cucache/options.h"
#include "trace/trace.h"

namespace cucache::trace {

// The options that the program had, or would get if it took up cucache, where
// they are not the defaults.
std::vector<Program::Setting> SettingsOf(const Program& program);
CuAllocatorOptions OptionsOf(const Program& program);

// "CUCACHE_SOURCE".
std::string VariableFor(std::string_view option);

}  // namespace cucache::trace
