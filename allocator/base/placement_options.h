// The options that decide where blocks go, as text. A recording lists them, and
// the command's advice names those that it changes. Limits are not among them,
// since they can change while a program runs, and so are events of a trace.
#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

#include "cucache/options.h"

namespace cucache::detail {

// Each is a name and a value for CuAllocatorOptions::Set.
inline std::vector<std::pair<std::string, std::string>> PlacementOptions(
    const CuAllocatorOptions& options) {
  const auto number = [](auto value) { return fmt::to_string(value); };
  return {{"source", Name(options.source)},
          {"prefer", Name(options.prefer)},
          {"keep_to_stream", number(+options.keep_to_stream)},
          {"stitch", number(+options.stitch)},
          {"memory_factor", number(options.memory_factor)},
          {"delete_factor", number(options.delete_factor)},
          {"initial_reservation", number(options.initial_reservation)},
          {"cache_memory", number(+options.cache_memory)},
          {"guard_bytes", number(options.guard_bytes)}};
}

}  // namespace cucache::detail
