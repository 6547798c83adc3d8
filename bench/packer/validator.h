// Checks a plan against the problem as it was stated. It shares nothing with
// the planner but the structs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "cucache/planner.h"

namespace cucache::test {

struct Audit {
  std::string fault;  // Empty for a valid plan.
  std::size_t total = 0;
  std::size_t peak_live = 0;
};

inline Audit AuditPlan(const PlanProblem& problem,
                       const std::vector<std::size_t>& offsets) {
  const std::vector<PlanBuffer>& buffers = problem.buffers;
  if (offsets.size() != buffers.size()) return {"a buffer has no offset"};
  const auto end = [&](std::size_t i) { return offsets[i] + buffers[i].bytes; };
  const auto collide = [&](std::size_t a, std::size_t b) {
    return std::max(offsets[a], offsets[b]) < std::min(end(a), end(b));
  };
  const auto blame = [](std::size_t i, const std::string& what) {
    return Audit{"buffer " + std::to_string(i) + " " + what};
  };

  Audit audit;
  std::vector<std::tuple<std::int64_t, bool, std::size_t>> events;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const PlanBuffer& buffer = buffers[i];
    if (end(i) < offsets[i]) return blame(i, "wraps around");
    if (offsets[i] % buffer.alignment != 0) return blame(i, "is misaligned");
    if (buffer.offset.value_or(offsets[i]) != offsets[i]) {
      return blame(i, "has left its pin");
    }
    audit.total = std::max(audit.total, end(i));
    if (!buffer.lifetime || buffer.bytes == 0) continue;
    events.emplace_back(buffer.lifetime->first, false, i);
    events.emplace_back(buffer.lifetime->last, true, i);
  }
  for (const auto& [a, b] : problem.conflicts) {
    if (a != b && collide(a, b)) return blame(a, "overlaps a dependency");
  }

  std::sort(events.begin(), events.end());
  std::map<std::size_t, std::size_t> live;  // Offset to buffer.
  std::size_t live_bytes = 0;
  for (const auto& [step, dies, i] : events) {
    if (dies) {
      live.erase(offsets[i]);
      live_bytes -= buffers[i].bytes;
      continue;
    }
    const auto above = live.lower_bound(offsets[i]);
    if ((above != live.end() && collide(i, above->second)) ||
        (above != live.begin() && collide(i, std::prev(above)->second))) {
      return blame(i, "overlaps another at step " + std::to_string(step));
    }
    live.emplace(offsets[i], i);
    live_bytes += buffers[i].bytes;
    audit.peak_live = std::max(audit.peak_live, live_bytes);
  }
  return audit;
}

}  // namespace cucache::test
