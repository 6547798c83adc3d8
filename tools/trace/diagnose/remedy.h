// Settings of cucache's with which a replay of the whole program completes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "trace/diagnose/profile.h"
#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

struct Remedy {
  Source source = Source::kSegments;
  std::size_t capacity_bytes = 0;  // In which the replay completed.
  // Every option that differs from what the program had, or would get.
  std::vector<Program::Setting> changes;
};

// The `options` of both are those of the replay, without caps, and `trace` has
// the events of one pool.

// For a failure with room for `room` bytes, on a device that had `device`. Only
// a `thorough` search prefers settings that leave room to spare.
std::optional<Remedy> FindRemedy(const Trace& trace,
                                 const ReplayOptions& options,
                                 const Moment& failure, std::size_t room,
                                 std::size_t device, bool thorough);

// Where nothing failed: settings that need clearly less than `needed`.
std::optional<Remedy> FindLeaner(const Trace& trace,
                                 const ReplayOptions& options,
                                 std::size_t needed);

// What to type for it, in Python or in the shell.
std::string LineFor(const Program& program, const Remedy& remedy);

}  // namespace cucache::trace
