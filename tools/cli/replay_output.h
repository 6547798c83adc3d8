// What `cucache replay` prints.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "trace/diagnose/diagnosis.h"
#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::cli {

struct ReplayOutcome {
  std::optional<trace::Diagnosis> diagnosis;  // Of the whole program.
  std::string error;                          // Empty if it fits.

  // These are of the recorded events alone.
  std::optional<trace::ReplayResult> result;
  std::optional<std::size_t> min_capacity;
  // Passes on the simulator. The last is warm, unless it is the first.
  std::vector<trace::ReplayResult::Pass> priced;
  std::vector<std::string> notes;  // Caveats about these figures.
  std::string usage_report;
  std::string why_simulated;
};

// `whole` is the whole program of `recorded`.
std::string ReplayText(const trace::Trace& recorded, const trace::Trace& whole,
                       const ReplayOutcome& outcome);
std::string ReplayJson(const trace::Trace& recorded, const trace::Trace& whole,
                       const ReplayOutcome& outcome);

}  // namespace cucache::cli
