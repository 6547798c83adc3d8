#include "trace/page/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "trace/page/page_style.h"
#include "trace/page/plots.h"
#include "trace/read/load.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kTableRows = 10;
constexpr std::size_t kLongestTag = 200;

using Row = std::vector<std::string>;

// Cells are HTML. A heading that starts with '<' marks a column of text.
std::string Table(const Row& headings, const std::vector<Row>& rows) {
  const auto align = [&](std::size_t column) {
    return headings[column].starts_with('<') ? " class=text" : "";
  };
  std::string html = "<table><tr>";
  for (std::size_t i = 0; i < headings.size(); ++i) {
    html += fmt::format("<th{}>{}", align(i),
                        headings[i].substr(headings[i].starts_with('<')));
  }
  for (const Row& row : rows) {
    html += "\n<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<td{}>{}", align(i), row[i]);
    }
  }
  return html + "</table>\n";
}

std::string Section(std::string_view title, std::string_view body) {
  return fmt::format("<section><h3>{}</h3>\n{}</section>\n", title, body);
}

std::string Figure(std::string_view name, std::string_view value,
                   std::string_view note) {
  return fmt::format("<div><dt>{}<dd>{}<dd class=quiet>{}</div>\n", name, value,
                     note);
}

std::string Percent(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? "-" : fmt::format("{:.1f}%", 100.0 * part / whole);
}

std::string Bar(std::string_view colour, std::uint64_t part,
                std::uint64_t whole) {
  return fmt::format("<b class={} style='width:{}'></b>", colour,
                     Percent(part, std::max<std::uint64_t>(whole, 1)));
}

std::string PoolName(const TracePool& pool) {
  return fmt::format("Device {}{}", pool.device,
                     pool.kind == MemoryKind::kDevice
                         ? ""
                         : fmt::format(", {} memory", Name(pool.kind)));
}

std::string Headline(const Trace& trace, const Profile& profile) {
  const ReplayResult& result = profile.result;
  const auto times_live = [&](std::uint64_t bytes) {
    return Ratio(bytes, trace.peak_live_bytes) + "&times; the peak in use";
  };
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
             "the real demand") +
      Figure("Peak held by cucache", FormatBytes(result.peak_held_bytes),
             times_live(result.peak_held_bytes));
  if (reserved != 0) {
    html += Figure("Reserved by PyTorch", FormatBytes(reserved),
                   older == 0 ? times_live(reserved) : "older blocks included");
  }
  for (const Trial& trial : profile.trials) {
    if (trial.source == result.pools[0].source && trial.min_capacity_bytes) {
      html += Figure("Smallest device", FormatBytes(*trial.min_capacity_bytes),
                     "on which the trace fits");
    }
  }
  html += Figure("Driver calls", Grouped(result.driver_calls),
                 Percent(hits, requests) + " cache hits");
  html = "<dl>" + html + "</dl>\n";
  if (older != 0) {
    html += fmt::format(
        "<p class=warning>{} was already in use when the recording began. "
        "The replay leaves it out; with it, cucache would hold about {}. "
        "PyTorch's figure includes it, and whatever it had kept from earlier "
        "work.",
        FormatBytes(older), FormatBytes(older + result.peak_held_bytes));
  }
  return html;
}

std::string Trials(const Trace& trace, const Profile& profile) {
  std::vector<Row> rows;
  for (const Trial& trial : profile.trials) {
    const bool used = trial.source == profile.result.pools[0].source;
    Row& row = rows.emplace_back(5, "-");
    row[0] = fmt::format("{}{}", Name(trial.source), used ? " (shown)" : "");
    if (trial.min_capacity_bytes) {
      row[3] = FormatBytes(*trial.min_capacity_bytes);
    }
    row[1] = "does not run";
    if (!trial.result) continue;
    row[1] = FormatBytes(trial.result->peak_held_bytes);
    row[2] = Ratio(trial.result->peak_held_bytes, trace.peak_live_bytes);
    row[4] = Grouped(trial.result->driver_calls);
  }
  if (rows.empty()) return "";
  return Section(
      "Other settings",
      "<p class=quiet>The same trace on the simulated device, with each "
      "CUCACHE_SOURCE. A real GPU also needs room for the CUDA context.</p>" +
          Table({"<Source", "Peak held", "Held / in use", "Smallest device",
                 "Driver calls"},
                rows));
}

std::string AllPools(const Trace& trace, const Profile& profile) {
  if (trace.pools.size() == 1) return "";
  std::vector<Row> rows;
  for (std::size_t i = 0; i < trace.pools.size(); ++i) {
    const CuAllocatorStats& stats = profile.result.pools[i];
    rows.push_back(
        {PoolName(trace.pools[i]), FormatBytes(trace.pools[i].peak_live_bytes),
         FormatBytes(stats.peak_held_bytes), Grouped(stats.driver_calls)});
  }
  std::string note = "The figures above are sums over these.";
  if (trace.pools.size() > profile.pools.size()) {
    note += fmt::format(" The {} largest are plotted; --device chooses others.",
                        profile.pools.size());
  }
  return Section(
      "Pools",
      "<p class=quiet>" + note + "</p>" +
          Table({"<Pool", "Peak in use", "Peak held", "Driver calls"}, rows));
}

// Who holds what at a pool's peak.
class PeakView {
 public:
  explicit PeakView(const PoolProfile& profile) : profile_(profile) {
    std::map<std::string_view, TagTotal> totals;
    for (const BlockInfo& block : profile.blocks_at_peak) {
      if (block.state != BlockInfo::State::kLive) continue;
      largest_.push_back(&block);
      TagTotal& total = totals[block.tag];
      total = {block.tag, total.bytes + block.bytes, total.blocks + 1};
    }
    const std::size_t kept = std::min(largest_.size(), kTableRows);
    std::partial_sort(largest_.begin(), largest_.begin() + kept, largest_.end(),
                      [](auto* a, auto* b) { return a->bytes > b->bytes; });
    largest_.resize(kept);
    for (const auto& entry : totals) tags_.push_back(entry.second);
    std::stable_sort(tags_.begin(), tags_.end(),
                     [](auto& a, auto& b) { return a.bytes > b.bytes; });
    for (const TagTotal& total : tags_) {
      if (!total.tag.empty() && coloured_.size() < kTagColours) {
        coloured_.emplace_back(total.tag);
      }
    }
  }

  std::string Map() const {
    const CuAllocatorStats& at = profile_.at_peak;
    std::vector<Key> keys;
    for (const std::string& tag : coloured_) {
      keys.push_back({Colour(tag), TagHtml(tag, 32)});
    }
    keys.insert(keys.end(),
                {{"live", coloured_.empty() ? "in use" : "other blocks in use"},
                 {"cached", "cached"},
                 {"free", "free"},
                 {"edge", "gap in addresses"}});
    return fmt::format(
               "<p>Of {} held, <b>{} is real demand</b>, in {}. Caching, "
               "fragmentation and rounding take the other {}, and the largest "
               "free block is {}.</p>",
               FormatBytes(at.held_bytes),
               Percent(at.in_use_bytes, at.held_bytes),
               Counted(at.live_blocks, "block"),
               FormatBytes(at.held_bytes - at.in_use_bytes),
               FormatBytes(at.largest_free_bytes)) +
           Legend(keys) + AddressMap(profile_.blocks_at_peak, coloured_);
  }

  std::string Blocks() const {
    std::vector<Row> rows;
    for (const BlockInfo* block : largest_) {
      rows.push_back({Label(block->tag), FormatBytes(block->bytes),
                      Percent(block->bytes, profile_.at_peak.in_use_bytes)});
    }
    return Table({"<Tag", "Size", "Share"}, rows);
  }

  std::string Tags() const {
    std::vector<Row> rows;
    const auto add = [&](const std::string& label, const TagTotal& total) {
      rows.push_back({label, Grouped(total.blocks), FormatBytes(total.bytes),
                      Percent(total.bytes, profile_.at_peak.in_use_bytes)});
    };
    TagTotal rest;
    for (const TagTotal& total : tags_) {
      if (rows.size() + (tags_.size() > kTableRows) < kTableRows) {
        add(Label(total.tag), total);
      } else {
        rest = {"", rest.bytes + total.bytes, rest.blocks + total.blocks};
      }
    }
    if (rest.blocks != 0) {
      add(Counted(tags_.size() - rows.size(), "other tag"), rest);
    }
    return Table({"<Tag", "Blocks", "Size", "Share"}, rows) +
           (coloured_.empty() ? "<p class=quiet>Name allocations with "
                                "cucache::TagScope to see who holds them.</p>"
                              : "");
  }

 private:
  struct TagTotal {
    std::string_view tag;
    std::size_t bytes = 0;
    std::size_t blocks = 0;
  };

  std::string Colour(std::string_view tag) const {
    const auto found = std::find(coloured_.begin(), coloured_.end(), tag);
    return found == coloured_.end()
               ? "live"
               : fmt::format("tag{}", found - coloured_.begin());
  }

  std::string Label(std::string_view tag) const {
    return fmt::format("<i class={}></i>{}", Colour(tag),
                       tag.empty() ? "<span class=quiet>no tag</span>"
                                   : TagHtml(tag, kLongestTag));
  }

  const PoolProfile& profile_;
  std::vector<const BlockInfo*> largest_;
  std::vector<TagTotal> tags_;  // Largest first.
  std::vector<std::string> coloured_;
};

std::string Buckets(const CuAllocatorStats& stats) {
  std::uint64_t most = 0;
  for (const BucketStats& bucket : stats.buckets) {
    most = std::max(most, bucket.hits + bucket.misses);
  }
  std::vector<Row> rows;
  for (const BucketStats& bucket : stats.buckets) {
    const std::uint64_t requests = bucket.hits + bucket.misses;
    rows.push_back({FormatBytes(bucket.min_bytes),
                    "<div class=meter>" + Bar("live", bucket.hits, most) +
                        Bar("cached", bucket.misses, most) + "</div>",
                    Grouped(requests), Percent(bucket.hits, requests),
                    Grouped(bucket.misses), Grouped(bucket.evictions)});
  }
  return Legend({{"live", "hits"}, {"cached", "misses"}}) +
         "<div class=buckets>" +
         Table({"Size from", "", "Requests", "Hit rate", "Misses", "Evictions"},
               rows) +
         "</div>";
}

std::string PoolSections(const Trace& trace, const PoolProfile& profile,
                         const CuAllocatorStats& stats) {
  const TracePool& pool = trace.pools[profile.pool];
  const PeakView peak(profile);
  return (trace.pools.size() > 1 ? "<h2>" + PoolName(pool) + "</h2>" : "") +
         Section("Memory over time", MemoryPlot(trace, profile)) +
         Section("Address map at the peak (event " +
                     Grouped(pool.peak_event + 1) + ")",
                 peak.Map()) +
         "<div class=pair>" + Section("Tags at the peak", peak.Tags()) +
         Section("Largest blocks at the peak", peak.Blocks()) + "</div>" +
         Section("Sizes and hit rates", Buckets(stats)) +
         Section("Driver calls so far", DriverCallPlot(trace, profile));
}

}  // namespace

std::string RenderPage(const Trace& trace, const Profile& profile) {
  const CuAllocatorStats& first = profile.result.pools[0];
  std::string html = fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
      "<title>{0}: cucache report</title>\n<style>{1}</style>\n"
      "<h1>{0}</h1>\n<p class=quiet>{2}. Replayed on {3} (backend {4}), with "
      "source {5} and memory factor {6:g}.</p>\n",
      HtmlText(trace.name.substr(trace.name.rfind('/') + 1)), kPageStyle,
      Contents(trace), HtmlText(DescribeDevice(profile.result)),
      Name(profile.result.backend), Name(first.source), first.memory_factor);
  for (const std::string& warning : trace.warnings) {
    html += "<p class=warning>Note: " + HtmlText(warning) + ".</p>\n";
  }
  html += Headline(trace, profile) + AllPools(trace, profile);
  for (const PoolProfile& pool : profile.pools) {
    html += PoolSections(trace, pool, profile.result.pools[pool.pool]);
  }
  return html + Trials(trace, profile) + "</html>\n";
}

}  // namespace cucache::trace
