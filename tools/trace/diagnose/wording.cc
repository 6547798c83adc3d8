#include "trace/diagnose/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "trace/replay/whole.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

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
  if (trace.events.size() == trace.first_recorded) {
    return fmt::format("The file has only a final state, with {} in use.",
                       FormatBytes(moment.live_bytes));
  }
  if (!moment.request) {
    return fmt::format("No request failed. The peak is {}, {}.",
                       FormatBytes(moment.wanted_bytes()), where);
  }
  std::string text = fmt::format(
      "{}, a request for {}{} failed {}, with {} in use",
      moment.kind == Moment::Kind::kReplayFailure ? "In this replay"
                                                  : "In the recorded program",
      FormatBytes(moment.request->live_bytes()),
      From(trace, moment.request->tag), where, FormatBytes(moment.live_bytes));
  // A snapshot does not give its cap.
  if (moment.capacity_bytes != 0 &&
      !(diagnosis.verdict.capped && trace.program.in_pytorch())) {
    text += " and room for " + FormatBytes(moment.capacity_bytes) + " in all";
  }
  return text + ".";
}

std::string WhatPyTorchWasted(const Trace& trace, const Diagnosis& diagnosis) {
  if (!IsAboutPyTorch(trace, diagnosis)) return "";
  const auto& [pool, samples, moment] = diagnosis.profile.pools[0];
  const std::uint64_t waste = diagnosis.verdict.fragmentation_bytes;
  const std::uint64_t reserved = moment.request
                                     ? moment.held_bytes
                                     : trace.pools[pool].peak_reserved_bytes;
  if (waste == 0) {
    return "PyTorch reserved " + FormatBytes(reserved) + ", and wasted none.";
  }
  std::string text = fmt::format(
      "PyTorch {} {}, which is {} more than {} in use.",
      moment.request ? "had reserved" : "reserved up to", FormatBytes(reserved),
      FormatBytes(waste), moment.request ? "was" : "the most");
  const std::uint64_t gaps = std::min(GapBytes(moment.layout), waste);
  if (!moment.layout_is_recorded) return text;
  text += fmt::format(" Of that, {} lay in gaps between live blocks",
                      FormatBytes(gaps));
  const std::vector<Holder> pins = FindPins(trace, moment.layout);
  if (!pins.empty() && pins[0].site != 0 &&
      diagnosis.verdict.cause != Cause::kFragmentation) {
    text += ", chiefly beside those" + From(trace, pins[0].site);
  }
  if (gaps == waste) return text + ".";
  return fmt::format("{}, and {} was idle cache or rounding.", text,
                     FormatBytes(waste - gaps));
}

std::string WhatGraphsKeep(const Moment& moment) {
  if (moment.graph_bytes == 0) return "";
  return fmt::format("Graphs keep {} that the program has freed.",
                     FormatBytes(moment.graph_bytes));
}

std::string BlocksOf(const Trace& trace, std::uint32_t site) {
  return "Blocks" + (site == 0 ? " with no tag or stack" : From(trace, site));
}

std::string WhoDidIt(const Trace& trace, const Verdict& verdict) {
  const auto& [site, bytes, blocks] = verdict.culprit;
  if (verdict.cause == Cause::kDemand || bytes == 0 || trace.tags.size() == 1) {
    return "";
  }
  return fmt::format(
      fmt::runtime(verdict.cause == Cause::kLeak
                       ? "{} keep piling up, and have reached {}."
                       : "{} split up {} of unused memory, and keep it from "
                         "being released."),
      BlocksOf(trace, site), FormatBytes(bytes));
}

std::string WhoHoldsMost(const Trace& trace, const Verdict& verdict) {
  const auto& [site, bytes, blocks] = verdict.largest;
  if (trace.tags.size() == 1) {
    return "The trace has no tags or stacks to say which code is responsible.";
  }
  if (bytes == 0 || verdict.cause == Cause::kLeak) return "";
  if (site != 0 && verdict.nameless_bytes > bytes) {
    return fmt::format(
        "{} has no tag or stack. Of the rest, blocks{} are the largest part, "
        "at {}.",
        FormatBytes(verdict.nameless_bytes), From(trace, site),
        FormatBytes(bytes));
  }
  return fmt::format("{} are the largest part of the demand, at {}.",
                     BlocksOf(trace, site), FormatBytes(bytes));
}

}  // namespace

std::string PoolName(const TracePool& pool) {
  std::string device = fmt::format("device {}", pool.device);
  if (pool.kind == MemoryKind::kDevice) return device;
  return fmt::format("{} memory on {}", Name(pool.kind), device);
}

std::string ReserverName(const Trace& trace) {
  const Program& program = trace.program;
  return program.in_pytorch() && !program.on_cucache() ? "PyTorch"
                                                       : "the program";
}

std::string From(const Trace& trace, std::uint32_t site) {
  const std::string name = SiteName(trace, site);
  return name.empty() ? "" : " from " + Shortened(name, 240);
}

std::string NeededDevice(std::size_t bytes, const Diagnosis& diagnosis) {
  if (bytes == 0) return "no device memory";
  return "a device of " + FormatBytes(bytes) +
         (diagnosis.needed_is_floor ? " or more" : "");
}

bool IsAboutPyTorch(const Trace& trace, const Diagnosis& diagnosis) {
  const PoolProfile& profile = diagnosis.profile.pools[0];
  return trace.program.in_pytorch() && !trace.program.on_cucache() &&
         trace.pools[profile.pool].peak_reserved_bytes != 0 &&
         profile.moment.kind != Moment::Kind::kReplayFailure;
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
  std::vector<std::string> sentences{
      WhatHappened(trace, diagnosis), WhatPyTorchWasted(trace, diagnosis),
      WhatGraphsKeep(diagnosis.profile.pools[0].moment),
      WhoDidIt(trace, diagnosis.verdict),
      WhoHoldsMost(trace, diagnosis.verdict)};
  std::erase(sentences, "");
  return sentences;
}

}  // namespace cucache::trace
