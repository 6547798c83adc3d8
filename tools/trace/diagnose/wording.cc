#include "trace/diagnose/wording.h"

#include <fmt/core.h>

#include <array>

#include "trace/replay/whole.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

// " from SITE", if the site has a name.
std::string From(const Trace& trace, std::uint32_t site) {
  const std::string name = SiteName(trace, site);
  return name.empty() ? "" : " from " + Shortened(name, 240);
}

std::string WhatHappened(const Trace& trace, const Diagnosis& diagnosis) {
  const PoolProfile& profile = diagnosis.profile.pools[0];
  const Moment& moment = profile.moment;
  const std::size_t played = moment.played + moment.request.has_value();
  const std::string where =
      (played > trace.first_recorded
           ? "at event " + Grouped(EventNumber(trace, played))
           : "before the first recorded event") +
      (trace.pools.size() > 1 ? " for " + PoolName(trace.pools[profile.pool])
                              : "");
  if (!moment.request) {
    return fmt::format("No request failed. The peak is {}, {}.",
                       FormatBytes(moment.live_bytes), where);
  }
  std::string text = fmt::format(
      "{}, a request for {}{} failed {}, with {} in use",
      moment.kind == Moment::Kind::kReplayFailure ? "In this replay"
                                                  : "In the recorded program",
      FormatBytes(moment.request->live_bytes()),
      From(trace, moment.request->tag), where, FormatBytes(moment.live_bytes));
  if (moment.capacity_bytes != 0) {
    text += " and room for " + FormatBytes(moment.capacity_bytes) + " in all";
  }
  return text + ".";
}

std::string WhoDidIt(const Trace& trace, const Verdict& verdict) {
  const std::string bytes = FormatBytes(verdict.culprit.bytes);
  const std::string from = From(trace, verdict.culprit.site);
  if (from.empty() && trace.tags.size() == 1) {
    return "The trace has no tags or stacks to say which code is responsible.";
  }
  const char* nameless =
      trace.first_recorded == 0
          ? " with no tag or stack"
          : " with no tag or stack, such as those older than the recording,";
  const std::string blocks = "Blocks" + (from.empty() ? nameless : from);
  switch (verdict.cause) {
    case Cause::kLeak:
      return fmt::format("{} keep piling up, and have reached {}.", blocks,
                         bytes);
    case Cause::kFragmentation:
      if (verdict.culprit.bytes == 0) return "";
      return fmt::format(
          "{} split up {} of unused memory, and keep it from being released.",
          blocks, bytes);
    case Cause::kDemand:
      break;
  }
  return fmt::format("{} are the largest part, at {}.", blocks, bytes);
}

std::string WhatWouldFit(const Trace& trace, const Diagnosis& diagnosis) {
  const Verdict& verdict = diagnosis.verdict;
  const PoolProfile& profile = diagnosis.profile.pools[0];
  if (!profile.moment.request) return "";
  if (trace.pools[profile.pool].kind != MemoryKind::kDevice) {
    return "This pool needs at least " +
           FormatBytes(trace.pools[profile.pool].peak_live_bytes) + ".";
  }
  const char* but = verdict.cause == Cause::kLeak
                        ? ", but a leak outgrows any device in time"
                        : "";
  if (verdict.remedy) {
    return fmt::format(
        "With cucache and CUCACHE_SOURCE={}, a replay completes in the same "
        "{}{}.",
        Name(verdict.remedy->source), FormatBytes(verdict.room_bytes), but);
  }
  std::string text;
  if (verdict.room_bytes != 0) {
    text = fmt::format("Its peak in use is {}, and no source fits it in {}. ",
                       FormatBytes(trace.pools[profile.pool].peak_live_bytes),
                       FormatBytes(verdict.room_bytes));
  }
  return fmt::format("{}A replay completes on a device of {}{}.", text,
                     FormatBytes(diagnosis.needed_by_pool[profile.pool]), but);
}

}  // namespace

std::string PoolName(const TracePool& pool) {
  std::string device = fmt::format("device {}", pool.device);
  if (pool.kind == MemoryKind::kDevice) return device;
  return fmt::format("{} memory on {}", Name(pool.kind), device);
}

std::string ReserverName(const Trace& trace) {
  return trace.format.starts_with("PyTorch") ? "PyTorch" : "the program";
}

std::string Headline(const Diagnosis& diagnosis) {
  constexpr std::array kCauses{"real demand", "fragmentation",
                               "growth that looks like a leak"};
  return (diagnosis.profile.pools[0].moment.request
              ? "Out of memory because of "
              : "What sets the size is ") +
         std::string(kCauses.at(static_cast<int>(diagnosis.verdict.cause)));
}

std::vector<std::string> Explanation(const Trace& trace,
                                     const Diagnosis& diagnosis) {
  std::vector<std::string> sentences{WhatHappened(trace, diagnosis),
                                     WhoDidIt(trace, diagnosis.verdict),
                                     WhatWouldFit(trace, diagnosis)};
  std::erase(sentences, "");
  return sentences;
}

}  // namespace cucache::trace
