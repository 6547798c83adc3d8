#include "trace/page/pool_sections.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "trace/diagnose/wording.h"
#include "trace/page/address_map.h"
#include "trace/page/flame_graph.h"
#include "trace/page/html.h"
#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kTableRows = 10;

// Who holds what at a pool's peak or failure.
class MomentView {
 public:
  MomentView(const Trace& trace, const Moment& moment)
      : trace_(trace), moment_(moment), holders_(FindHolders(trace, moment)) {
    for (const Holder& holder : holders_) {
      namesakes_.Of(holder.site);  // So that it stands for the others.
      if (holder.site != 0 && coloured_.size() < kSiteColours) {
        coloured_.push_back(holder.site);
      }
    }
  }

  std::string Map() const {
    std::vector<Key> keys;
    for (const std::uint32_t site : coloured_) {
      keys.push_back(
          {SiteColour(coloured_, site), ShortHtml(SiteName(trace_, site), 60)});
    }
    keys.insert(keys.end(),
                {{"live", coloured_.empty() ? "in use" : "other blocks in use"},
                 {"cached", "cached"},
                 {"free", "free"},
                 {"edge", "gap in addresses"}});
    std::uint64_t largest = 0;
    for (const Span& span : moment_.layout) {
      if (span.state != Span::State::kLive)
        largest = std::max(largest, span.bytes);
    }
    std::vector<Span> layout = moment_.layout;
    for (Span& span : layout) span.tag = namesakes_.Of(span.tag);
    return Remark(fmt::format(
               "As {} placed the blocks. {} is in use in {}, and the largest "
               "unused block is {}.",
               moment_.layout_is_recorded ? ReserverName(trace_) : "the replay",
               FormatBytes(moment_.live_bytes),
               Counted(moment_.live.size(), "block"), FormatBytes(largest))) +
           Legend(keys) + AddressMap(trace_, layout, coloured_);
  }

  std::string Sites() const {
    std::vector<Row> rows;
    const auto add = [&](const std::string& label, const Holder& holder) {
      rows.push_back({label, Grouped(holder.blocks), FormatBytes(holder.bytes),
                      Percent(holder.bytes, moment_.wanted_bytes())});
    };
    Holder rest;
    for (const Holder& holder : holders_) {
      if (rows.size() + (holders_.size() > kTableRows) < kTableRows) {
        add(LabelWithStack(holder.site), holder);
      } else {
        rest = {0, rest.bytes + holder.bytes, rest.blocks + holder.blocks};
      }
    }
    if (rest.blocks != 0)
      add(Counted(holders_.size() - rows.size(), "other site"), rest);
    return Table({"<Call site", "Blocks", "Size", "Share"}, rows);
  }

  std::string Growing(const GrowingSites& growing) const {
    if (growing.sites.empty()) return Remark("None does.");
    std::vector<Row> rows;
    for (const Growth& growth : growing.sites) {
      if (rows.size() == kTableRows) break;
      std::string bars;
      for (const std::uint64_t floor : growth.floors) {
        bars += fmt::format("<b style='height:{}'></b>",
                            Percent(floor, growth.floors.back()));
      }
      rows.push_back({LabelWithStack(growth.site),
                      "<span class=spark>" + bars + "</span>",
                      FormatBytes(growth.bytes)});
    }
    return Remark(fmt::format(
               "{} in all, at {}. {}", FormatBytes(growing.bytes),
               Counted(growing.sites.size(), "site"),
               growing.like_a_leak ? "It outlasts the blocks that come and go "
                                     "beside it, as a leak does."
                                   : "Little is freed meanwhile, so it is "
                                     "counted as demand that builds up.")) +
           Table({"<Call site", "Least in use, over time", "Kept"}, rows);
  }

  std::string LargestBlocks() const {
    std::vector<std::uint32_t> largest(
        std::min(moment_.live.size(), kTableRows));
    const auto bytes = [&](std::uint32_t index) {
      return trace_.events[index].live_bytes();
    };
    std::ranges::partial_sort_copy(moment_.live, largest, std::greater(), bytes,
                                   bytes);
    std::vector<Row> rows;
    rows.reserve(largest.size());
    for (const std::uint32_t index : largest) {
      rows.push_back(
          {Label(trace_.events[index].tag, 60), FormatBytes(bytes(index)),
           index < trace_.first_recorded ? "older"
                                         : Grouped(moment_.played - index)});
    }
    return Table({"<Call site", "Size", "Age in events"}, rows);
  }

  std::string Ages() const {
    constexpr std::uint64_t kOlder = ~std::uint64_t{0};
    std::map<std::uint64_t, Holder>
        groups;  // By the power of ten above the age.
    for (const std::uint32_t index : moment_.live) {
      std::uint64_t bound = index < trace_.first_recorded ? kOlder : 10;
      while (bound <= moment_.played - index) bound *= 10;
      groups[bound].bytes += trace_.events[index].live_bytes();
      ++groups[bound].blocks;
    }
    std::vector<Row> rows;
    rows.reserve(groups.size());
    for (const auto& [bound, group] : groups) {
      rows.push_back(
          {bound == kOlder ? "older than the recording"
                           : Grouped(bound / 10) + " to " + Grouped(bound - 1),
           "<div class=meter>" + Bar("live", group.bytes, moment_.live_bytes) +
               "</div>",
           Grouped(group.blocks), FormatBytes(group.bytes)});
    }
    return Table({"<Age in events", "", "Blocks", "Size"}, rows);
  }

 private:
  std::string Label(std::uint32_t site, std::size_t longest) const {
    return fmt::format("<i class={}></i>{}",
                       SiteColour(coloured_, namesakes_.Of(site)),
                       site == 0 ? "<span class=quiet>no tag or stack</span>"
                                 : ShortHtml(SiteName(trace_, site), longest));
  }

  std::string LabelWithStack(std::uint32_t site) const {
    constexpr std::size_t kLongestName = 200;
    constexpr std::size_t kLongestStack = 10'000;
    std::string stack;
    for (const std::string_view frame :
         FramesOf(trace_, trace_.tag_stacks[site])) {
      if (stack.size() < kLongestStack)
        stack += ShortHtml(frame, kLongestName) + "\n";
    }
    if (stack.empty()) return Label(site, kLongestName);
    return fmt::format("<details><summary>{}</summary><pre>{}</pre></details>",
                       Label(site, kLongestName), stack);
  }

  const Trace& trace_;
  const Moment& moment_;
  const std::vector<Holder> holders_;
  mutable Namesakes namesakes_{trace_};
  std::vector<std::uint32_t> coloured_;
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

}  // namespace

std::string PoolSections(const Trace& trace, const Diagnosis& diagnosis,
                         std::size_t index) {
  const PoolProfile& profile = diagnosis.profile.pools[index];
  const GrowingSites& growing = diagnosis.growth[index];
  const MomentView view(trace, profile.moment);
  const bool has_history = trace.events.size() > trace.first_recorded;
  const std::string when = !has_history ? ""
                           : profile.moment.kind == Moment::Kind::kPeak
                               ? " at the peak"
                               : " at the failure";
  std::string html;
  if (trace.pools.size() > 1) {
    html = "<h2 class=pool>" + PoolName(trace.pools[profile.pool]) + "</h2>";
  }
  if (trace.tags.size() > 1) {
    html += Section("Flame graph" + when,
                    Remark("Callers are above. Click a frame to widen it, and "
                           "the top row to go back.") +
                        FlameGraph(trace, profile.moment, growing));
  }
  if (has_history) {
    html += Section("Call sites that keep growing", view.Growing(growing));
  }
  html += Section("Call sites" + when, view.Sites()) +
          Section("Address map" + when, view.Map());
  if (!has_history)
    return html + Section("Largest blocks", view.LargestBlocks());
  return html + "<div class=pair>" + Section("Block ages" + when, view.Ages()) +
         Section("Largest blocks" + when, view.LargestBlocks()) + "</div>" +
         Section("Sizes and hit rates",
                 Buckets(diagnosis.profile.result.pools[profile.pool]));
}

}  // namespace cucache::trace
