// The report of a process that is killed, crashes or calls _exit.
//
// Such a process writes nothing, so under `cucache run --report` it keeps a
// copy of its figures in a memory file of the command's. The command writes the
// report of each process that did not.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cucache/options.h"
#include "cucache/stats.h"
#include "report/linkage.h"

namespace cucache::detail {

inline constexpr char kMirrorVariable[] = "CUCACHE_RUN_MIRROR";

// Whether this process runs under such a command.
bool UsageIsMirrored();
// Copies the figures that `pools` gives. It never fails.
void MirrorUsage(
    const std::function<std::vector<CuAllocatorStats>()>& pools) noexcept;
// Says that this process has written its own report.
void EndMirror() noexcept;

// For the command, whose `file` it is. If no process has a report, one is
// written that says so.
CUCACHE_API void WriteMissingReports(int file,
                                     const CuAllocatorOptions& options,
                                     const std::vector<UnseenLibrary>& unseen);

}  // namespace cucache::detail
