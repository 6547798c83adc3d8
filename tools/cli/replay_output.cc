#include "tools/cli/replay_output.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "trace/diagnose/next_steps.h"
#include "trace/diagnose/wording.h"
#include "trace/read/load.h"
#include "trace/replay/capacity.h"
#include "trace/replay/whole.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;
using Pass = trace::ReplayResult::Pass;

std::string Line(std::string_view name, std::string_view value) {
  return fmt::format("{:<14}{}\n", name, value);
}

std::string AgainstLive(std::size_t bytes, std::uint64_t live) {
  return fmt::format("{} ({}x live)", FormatBytes(bytes),
                     trace::Ratio(bytes, live));
}

std::string NeedsText(const trace::Trace& whole,
                      const trace::Diagnosis& diagnosis) {
  std::string text = Line(
      "needs", trace::NeededDevice(diagnosis.needed_bytes, diagnosis) +
                   (whole.program.on_cucache() ? "" : " with cucache") +
                   " on `" + Name(diagnosis.profile.result.pools[0].source) +
                   "`" + " (simulated, without the CUDA context)");
  for (std::size_t i = 0; whole.pools.size() > 1 && i < whole.pools.size();
       ++i) {
    if (diagnosis.needed_by_pool[i] == 0) continue;
    text += Line("  " + trace::PoolName(whole.pools[i]),
                 AgainstLive(diagnosis.needed_by_pool[i],
                             whole.pools[i].peak_live_bytes));
  }
  return text;
}

std::string VerdictText(const trace::Trace& whole,
                        const trace::Diagnosis& diagnosis) {
  const trace::Verdict& verdict = diagnosis.verdict;
  std::string text = Line("verdict", trace::Headline(diagnosis) + ".");
  text +=
      Line("", fmt::format("{} of demand, {} of fragmentation and {} of leaks.",
                           FormatBytes(verdict.demand_bytes),
                           FormatBytes(verdict.fragmentation_bytes),
                           FormatBytes(verdict.leak_bytes)));
  for (const std::string& sentence : trace::Explanation(whole, diagnosis)) {
    text += Line("", trace::Printable(sentence));
  }
  for (const std::string& warning : diagnosis.warnings) {
    text += Line("", "Note: " + warning + ".");
  }
  const char* name = "next";
  for (const trace::NextStep& step : trace::NextSteps(whole, diagnosis)) {
    text += Line(std::exchange(name, ""), trace::Printable(step.text));
    if (!step.line.empty()) text += Line("", "    " + step.line);
  }
  const std::string needs = NeedsText(whole, diagnosis);
  return (trace::IsAboutPyTorch(whole, diagnosis) ? text + needs
                                                  : needs + text) +
         "\n";
}

std::string RecordedReserves(const trace::Trace& recorded) {
  std::string text;
  for (const trace::TracePool& pool : recorded.pools) {
    if (pool.peak_reserved_bytes == 0) continue;
    text +=
        Line(recorded.program.in_pytorch() ? "PyTorch held" : "program held",
             fmt::format("{} on {}{}", FormatBytes(pool.peak_reserved_bytes),
                         trace::PoolName(pool),
                         pool.older_bytes == 0
                             ? ""
                             : ", with " + FormatBytes(pool.older_bytes) +
                                   " of older blocks"));
  }
  return text;
}

std::string PricedLine(std::string_view name, const Pass& pass) {
  return Line(
      name,
      fmt::format(
          "{:.1f} ns per operation with the driver's prices, and {} (modelled)",
          pass.priced_ns_per_op, trace::Counted(pass.stalls, "stall")));
}

double Hundredths(double value) { return std::round(value * 100) / 100; }

OrderedJson PricedJson(const Pass& pass) {
  return {{"stalls", pass.stalls},
          {"priced_ns_per_op", Hundredths(pass.priced_ns_per_op)}};
}

OrderedJson SiteJson(const trace::Trace& whole, std::uint32_t site,
                     std::uint64_t bytes) {
  return {{"name", trace::SiteName(whole, site)},
          {"bytes", bytes},
          {"stack", trace::FramesOf(whole, whole.tag_stacks[site])}};
}

OrderedJson VerdictJson(const trace::Trace& whole,
                        const trace::Diagnosis& diagnosis) {
  const trace::Verdict& verdict = diagnosis.verdict;
  const trace::PoolProfile& profile = diagnosis.profile.pools[0];
  const trace::Moment& moment = profile.moment;
  std::string text = trace::Headline(diagnosis) + ".";
  for (const std::string& sentence : trace::Explanation(whole, diagnosis))
    (text += ' ') += sentence;
  OrderedJson advice = OrderedJson::array();
  for (const trace::NextStep& step : trace::NextSteps(whole, diagnosis)) {
    (text += ' ') += step.text;
    if (step.line.empty()) continue;
    text += " `" + step.line + "`.";
    if (!step.is_for_recording) advice.push_back(step.line);
  }
  OrderedJson json{
      {"cause", Name(verdict.cause)},
      {"text", text},
      {"advice", advice},
      {"device", whole.pools[profile.pool].device},
      {"kind", Name(whole.pools[profile.pool].kind)},
      {"event",
       trace::EventNumber(whole, moment.played + moment.request.has_value())},
      {"demand_bytes", verdict.demand_bytes},
      {"fragmentation_bytes", verdict.fragmentation_bytes},
      {"leak_bytes", verdict.leak_bytes},
      {"site", SiteJson(whole, verdict.culprit.site, verdict.culprit.bytes)}};
  if (moment.request) {
    json["failed_request"] =
        SiteJson(whole, moment.request->tag, moment.request->live_bytes());
  }
  if (verdict.remedy) {
    json["fits_with"] = {{"source", Name(verdict.remedy->source)},
                         {"capacity_bytes", verdict.remedy->capacity_bytes}};
    for (const trace::Program::Setting& change : verdict.remedy->changes) {
      json["fits_with"]["options"][change.name] = change.value;
    }
  }
  if (verdict.expandable_bytes) {
    json["expandable_reserved_bytes"] = *verdict.expandable_bytes;
  }
  return json;
}

OrderedJson PoolJson(const trace::Trace& recorded, const trace::Trace& whole,
                     const ReplayOutcome& outcome, std::size_t i) {
  const trace::TracePool& pool = recorded.pools[i];
  OrderedJson json{{"device", pool.device}, {"kind", Name(pool.kind)}};
  if (outcome.diagnosis && pool.kind == MemoryKind::kDevice) {
    json["needed_bytes"] = outcome.diagnosis->needed_by_pool[i];
    json["whole_peak_live_bytes"] = whole.pools[i].peak_live_bytes;
  }
  json["peak_live_bytes"] = pool.peak_live_bytes;
  if (outcome.result) {
    const CuAllocatorStats& stats = outcome.result->pools[i];
    json.update({{"peak_held_bytes", stats.peak_held_bytes},
                 {"driver_calls", stats.driver_calls},
                 {"hits", stats.hits},
                 {"misses", stats.misses},
                 {"fences", stats.fences},
                 {"waits", stats.waits}});
  }
  if (pool.peak_reserved_bytes != 0)
    json["recorded_reserved_bytes"] = pool.peak_reserved_bytes;
  if (pool.peak_reserved_bytes != 0 || pool.older_bytes != 0)
    json["older_bytes"] = pool.older_bytes;
  return json;
}

OrderedJson ResultJson(const trace::ReplayResult& result) {
  OrderedJson json{{"backend", Name(result.backend)},
                   {"capacity_bytes", result.capacity_bytes},
                   {"source", Name(result.pools[0].source)},
                   {"peak_held_bytes", result.peak_held_bytes},
                   {"driver_calls", result.driver_calls},
                   {"ns_per_op", Hundredths(result.ns_per_op)}};
  for (const Pass& pass : result.passes) {
    json["passes"].push_back({{"driver_calls", pass.driver_calls},
                              {"peak_held_bytes", pass.peak_held_bytes}});
    if (result.backend == Backend::kSim)
      json["passes"].back().update(PricedJson(pass));
  }
  return json;
}

}  // namespace

std::string ReplayText(const trace::Trace& recorded, const trace::Trace& whole,
                       const ReplayOutcome& outcome) {
  const std::uint64_t live = recorded.peak_live_bytes;
  std::string text =
      outcome.diagnosis ? VerdictText(whole, *outcome.diagnosis) : "";
  if (outcome.diagnosis && recorded.events.empty()) {
    return text + Line("trace", trace::Describe(recorded));
  }
  if (&whole != &recorded) {
    text +=
        "The rest is for the recorded events alone, without older blocks or "
        "failed requests.\n";
  }
  text += Line("trace", trace::Describe(recorded));
  if (outcome.result) {
    text +=
        Line("backend", fmt::format("{}: {}", Name(outcome.result->backend),
                                    trace::DescribeDevice(*outcome.result)));
    if (!outcome.why_simulated.empty())
      text += Line("", "(no GPU: " + outcome.why_simulated + ")");
  }
  for (const std::string& note : outcome.notes) {
    text += Line("", "Note: " + note + ".");
  }
  text += Line("peak live", FormatBytes(live));
  if (outcome.result)
    text +=
        Line("peak held", AgainstLive(outcome.result->peak_held_bytes, live));
  if (outcome.min_capacity) {
    text += Line(
        "min capacity",
        AgainstLive(*outcome.min_capacity, trace::MostLiveOnADevice(recorded)) +
            ", simulated");
  }
  text += RecordedReserves(recorded);
  if (!outcome.result) return text;

  const trace::ReplayResult& result = *outcome.result;
  text += Line("driver calls", trace::Grouped(result.driver_calls));
  text += Line("host time",
               fmt::format("{:.1f} ns per operation", result.ns_per_op));
  const std::vector<Pass>& priced = outcome.priced;
  if (!priced.empty()) text += PricedLine("first pass", priced.front());
  if (priced.size() > 1) text += PricedLine("once warm", priced.back());
  const std::size_t passes = result.passes.size();
  for (std::size_t i = 0; passes > 1 && i < passes; ++i) {
    if (i >= 9 && i + 1 < passes) continue;
    text += Line("pass " + trace::Grouped(i + 1),
                 trace::Counted(result.passes[i].driver_calls, "driver call") +
                     ", peak held " +
                     AgainstLive(result.passes[i].peak_held_bytes, live));
  }
  return text + "\n" + outcome.usage_report;
}

std::string ReplayJson(const trace::Trace& recorded, const trace::Trace& whole,
                       const ReplayOutcome& outcome) {
  OrderedJson json{{"trace", recorded.name},
                   {"format", recorded.format},
                   {"fits", outcome.error.empty()}};
  if (outcome.diagnosis) {
    json["needed_bytes"] = outcome.diagnosis->needed_bytes;
    json["needed_is_floor"] = outcome.diagnosis->needed_is_floor;
    json["verdict"] = VerdictJson(whole, *outcome.diagnosis);
  }
  json.update({{"events", recorded.events.size()},
               {"threads", recorded.threads},
               {"dropped_frees", recorded.dropped_frees},
               {"peak_live_bytes", recorded.peak_live_bytes}});
  if (outcome.min_capacity) json["min_capacity_bytes"] = *outcome.min_capacity;
  if (outcome.result) json.update(ResultJson(*outcome.result));
  if (!outcome.priced.empty()) {
    json.update(PricedJson(outcome.priced.front()));
    if (outcome.priced.size() > 1) {
      json["warm"] = PricedJson(outcome.priced.back());
      json["warm"]["pass"] = outcome.priced.size();
    }
    json["modelled"] = {"stalls", "priced_ns_per_op"};
  }
  for (std::size_t i = 0; i < recorded.pools.size(); ++i) {
    json["pools"].push_back(PoolJson(recorded, whole, outcome, i));
  }
  OrderedJson& warnings = json["warnings"] = recorded.warnings;
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& warning : more) warnings.push_back(warning);
  };
  if (outcome.diagnosis) add(outcome.diagnosis->warnings);
  add(outcome.notes);
  // In ASCII, so that no name can reorder the text around it.
  return json.dump(2, ' ', true, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace cucache::cli
