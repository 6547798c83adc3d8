#include "trace/page/page.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/diagnose/next_steps.h"
#include "trace/diagnose/wording.h"
#include "trace/page/html.h"
#include "trace/page/page_script.h"
#include "trace/page/page_style.h"
#include "trace/page/pool_sections.h"
#include "trace/page/timeline.h"
#include "trace/read/load.h"
#include "trace/replay/capacity.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

std::string VerdictSection(const Trace& trace, const Diagnosis& diagnosis) {
  const Verdict& verdict = diagnosis.verdict;
  const auto& [pool, samples, moment] = diagnosis.profile.pools[0];
  std::string html = fmt::format(
      "<section class='verdict{}'><h2>{}</h2>\n<h3>{}</h3>\n",
      moment.request ? " failed" : "",
      IsAboutPyTorch(trace, diagnosis)
          ? fmt::format(
                "PyTorch reserved {} for {} in use",
                FormatBytes(moment.request
                                ? moment.held_bytes
                                : trace.pools[pool].peak_reserved_bytes),
                FormatBytes(moment.live_bytes))
          : "Needs " + NeededDevice(diagnosis.needed_bytes, diagnosis),
      Headline(diagnosis));
  for (const std::string& sentence : Explanation(trace, diagnosis)) {
    html += "<p>" + HtmlText(sentence) + "</p>\n";
  }
  const std::uint64_t all =
      verdict.demand_bytes + verdict.leak_bytes + verdict.fragmentation_bytes;
  return html + "<div class=meter>" + Bar("live", verdict.demand_bytes, all) +
         Bar("leak", verdict.leak_bytes, all) +
         Bar("cached", verdict.fragmentation_bytes, all) + "</div>" +
         Legend({{"live", FormatBytes(verdict.demand_bytes) + " real demand"},
                 {"leak", FormatBytes(verdict.leak_bytes) +
                              " growth that looks like a leak"},
                 {"cached", FormatBytes(verdict.fragmentation_bytes) +
                                " fragmentation"}}) +
         "</section>\n";
}

std::string NextStepsSection(const Trace& trace, const Diagnosis& diagnosis) {
  std::string html;
  for (const NextStep& step : NextSteps(trace, diagnosis)) {
    html += "<p>" + HtmlText(step.text) + "</p>\n";
    if (!step.line.empty()) {
      html += "<pre class=type>" + HtmlText(step.line) + "</pre>\n";
    }
  }
  return Section("What to do next", html);
}

const char* WhoseDevice(const Trace& trace, const ReplayResult& result) {
  if (result.backend != Backend::kSim) return "backend cuda";
  return result.capacity_bytes == RecordedDeviceBytes(trace)
             ? "the size of the program's own"
             : "not the program's own";
}

std::string Figure(std::string_view name, std::string_view value,
                   std::string_view note) {
  return fmt::format("<div><dt>{}<dd>{}<dd class=quiet>{}</div>\n", name, value,
                     note);
}

std::string Figures(const Trace& trace, const Diagnosis& diagnosis) {
  const Profile& profile = diagnosis.profile;
  const ReplayResult& result = profile.result;
  std::uint64_t reserved = 0;
  std::uint64_t older = 0;
  for (const TracePool& pool : trace.pools) {
    reserved += pool.peak_reserved_bytes;
    older += pool.older_bytes;
  }
  std::uint64_t hits = 0;
  std::uint64_t requests = 0;
  for (const CuAllocatorStats& stats : result.pools) {
    hits += stats.hits;
    requests += stats.malloc_calls;
  }
  std::string html =
      Figure("Peak in use", FormatBytes(trace.peak_live_bytes),
             trace.failures.empty() ? "by the whole program"
                                    : "had no request failed") +
      Figure("Peak held by cucache", FormatBytes(result.peak_held_bytes),
             profile.error.empty()
                 ? Ratio(result.peak_held_bytes, trace.peak_live_bytes) +
                       "&times; the peak in use"
                 : "until the replay failed");
  if (reserved != 0) {
    html += Figure("Reserved by " + ReserverName(trace), FormatBytes(reserved),
                   "at most, as the file says");
  }
  if (IsAboutPyTorch(trace, diagnosis)) {
    html +=
        Figure("Device for cucache", FormatBytes(diagnosis.needed_bytes),
               std::string(diagnosis.needed_is_floor ? "or more, on " : "on ") +
                   Name(result.pools[0].source));
  }
  if (older != 0 && trace.events.size() > trace.first_recorded) {
    html += Figure("Older blocks", FormatBytes(older),
                   "live as the recording began");
  }
  html += Figure("Driver calls", Grouped(result.driver_calls),
                 Percent(hits, requests) + " cache hits");
  return "<dl>" + html + "</dl>\n";
}

std::string Caveats(const Trace& recorded, const Diagnosis& diagnosis) {
  constexpr std::size_t kMostCaveats = 200;
  std::vector<std::string> warnings = recorded.warnings;
  warnings.insert(warnings.end(), diagnosis.warnings.begin(),
                  diagnosis.warnings.end());
  if (warnings.empty()) return "";
  std::string html = "<details class=quiet><summary>" +
                     Counted(warnings.size(), "caveat") + "</summary>";
  warnings.resize(std::min(warnings.size(), kMostCaveats));
  for (const std::string& warning : warnings) {
    html += "<p class=warning>Note: " + HtmlText(warning) + ".</p>\n";
  }
  return html + "</details>\n";
}

std::string AllPools(const Trace& trace, const Diagnosis& diagnosis) {
  if (trace.pools.size() == 1) return "";
  const Profile& profile = diagnosis.profile;
  std::vector<Row> rows;
  for (std::size_t i = 0; i < trace.pools.size(); ++i) {
    const CuAllocatorStats& stats = profile.result.pools[i];
    const std::size_t needed = diagnosis.needed_by_pool[i];
    const std::uint64_t live = trace.pools[i].peak_live_bytes;
    rows.push_back(
        {PoolName(trace.pools[i]), needed == 0 ? "-" : FormatBytes(needed),
         needed == 0 ? "-" : Ratio(needed, live), FormatBytes(live),
         FormatBytes(stats.peak_held_bytes), Grouped(stats.driver_calls)});
  }
  std::string note =
      "The device that is needed is the largest of these, and the other "
      "figures above are their sums.";
  if (trace.pools.size() > profile.pools.size()) {
    note += fmt::format(" Only {} are plotted; --device chooses others.",
                        profile.pools.size());
  }
  return Section("Pools",
                 Remark(note) + "<div class=pools>" +
                     Table({"<Pool", "Needs", "Needs / in use", "Peak in use",
                            "Peak held", "Driver calls"},
                           rows) +
                     "</div>");
}

std::string Trials(const Trace& trace, const Diagnosis& diagnosis) {
  std::vector<Row> rows;
  for (const Trial& trial : diagnosis.trials) {
    const bool used = trial.source == diagnosis.profile.result.pools[0].source;
    Row& row = rows.emplace_back(5, "-");
    row[0] = fmt::format("{}{}", Name(trial.source), used ? " (shown)" : "");
    row[1] = "does not run";
    if (!trial.result) continue;
    row[1] = FormatBytes(trial.needed_bytes);
    row[2] = FormatBytes(trial.result->peak_held_bytes);
    row[3] = Ratio(trial.result->peak_held_bytes, trace.peak_live_bytes);
    row[4] = Grouped(trial.result->driver_calls);
  }
  if (rows.empty()) return "";
  return Section("Other settings",
                 Remark("The same program on the simulated device, with each "
                        "CUCACHE_SOURCE.") +
                     Table({"<Source", "Smallest device", "Peak held",
                            "Held / in use", "Driver calls"},
                           rows));
}

}  // namespace

std::string RenderPage(const Trace& recorded, const Trace& whole,
                       const Diagnosis& diagnosis) {
  const Profile& profile = diagnosis.profile;
  const CuAllocatorStats& first = profile.result.pools[profile.pools[0].pool];
  std::string html = fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
      "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
      "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
      "<title>{0}: cucache report</title>\n<style>{1}</style>\n"
      "<h1>{0}</h1>\n<p class=quiet>{2}. Replayed on {3} ({4}), with "
      "source {5} and memory factor {6:g}. The sizes of device are simulated, "
      "and leave out the CUDA context.</p>\n",
      HtmlText(whole.name.substr(whole.name.rfind('/') + 1)), kPageStyle,
      Contents(recorded), HtmlText(DescribeDevice(profile.result)),
      WhoseDevice(whole, profile.result), Name(first.source),
      first.memory_factor);
  html += VerdictSection(whole, diagnosis) +
          NextStepsSection(whole, diagnosis) + Caveats(recorded, diagnosis) +
          Figures(whole, diagnosis) + AllPools(whole, diagnosis);
  if (whole.events.size() > whole.first_recorded) {
    html += Section("Memory over time", Timeline(whole, profile));
  }
  for (std::size_t i = 0; i < profile.pools.size(); ++i) {
    html += PoolSections(whole, diagnosis, i);
  }
  return fmt::format("{}{}<script>{}</script></html>\n", html,
                     Trials(whole, diagnosis), kPageScript);
}

}  // namespace cucache::trace
