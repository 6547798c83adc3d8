#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "trace/trace.h"

namespace cucache::trace {

// Plays one pool's events on a model of PyTorch's allocator with expandable
// segments, which may reserve up to `room` bytes. Gives the most that it
// reserved, or nothing if it ran out of memory.
std::optional<std::uint64_t> ReservedIfExpandable(
    const Trace& trace, std::size_t pool, std::uint64_t room = UINT64_MAX);

}  // namespace cucache::trace
