#include "trace/page/timeline.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/diagnose/wording.h"
#include "trace/page/html.h"
#include "trace/replay/whole.h"

namespace cucache::trace {
namespace {

// Adds an array of numbers to the items of a JSON array.
void AddPoint(std::string& points, std::initializer_list<std::uint64_t> point) {
  points += points.empty() ? "[" : ",[";
  for (const std::uint64_t number : point) points += fmt::format("{},", number);
  points.back() = ']';
}

// [event, microseconds], with a point wherever either has moved on by a slice.
std::string Times(const Trace& trace) {
  constexpr std::size_t kSlices = 2000;
  std::string points;
  const Tick* last = nullptr;
  for (const Tick& tick : trace.ticks) {
    if (last == nullptr || &tick == &trace.ticks.back() ||
        (&tick)[1].event - last->event > trace.events.size() / kSlices ||
        (&tick)[1].microseconds - last->microseconds >
            trace.ticks.back().microseconds / kSlices) {
      AddPoint(points, {EventNumber(trace, tick.event + 1), tick.microseconds});
      last = &tick;
    }
  }
  return points;
}

// [event, bytes] for the most that was reserved in each slice, and its last.
std::string Reserved(const Trace& trace, const TracePool& pool) {
  constexpr std::size_t kSlices = 1000;
  const std::size_t slice = trace.events.size() / kSlices + 1;
  std::string points;
  for (auto first = pool.reserved.begin(); first != pool.reserved.end();) {
    const auto end = std::ranges::lower_bound(first, pool.reserved.end(),
                                              first->event + slice, {},
                                              &TracePool::Reserved::event);
    const auto most =
        std::ranges::max_element(first, end, {}, &TracePool::Reserved::bytes);
    AddPoint(points, {EventNumber(trace, most->event), most->bytes});
    if (most != end - 1) {
      AddPoint(points, {EventNumber(trace, end[-1].event), end[-1].bytes});
    }
    first = end;
  }
  return points;
}

// It holds numbers alone, so nothing in it can end its element.
std::string Plot(const Trace& trace, const Profile& all,
                 const PoolProfile& profile) {
  const TracePool& pool = trace.pools[profile.pool];
  const Moment& moment = profile.moment;
  std::string samples;
  for (const Sample& at : profile.samples) {
    AddPoint(samples, {EventNumber(trace, at.event), at.in_use_bytes,
                       at.cached_bytes, at.held_bytes, at.driver_calls});
  }
  return fmt::format(
      R"({}<script type=application/json>{{"samples":[{}],"reserved":[{}],)"
      R"("replayed":{},"moment":{{"event":{},"bytes":{},"failed":{},"room":{}}})"
      "}}</script><svg viewBox='0 0 1000 330' role=img aria-label='Memory and "
      "driver calls over time'></svg>\n",
      trace.pools.size() > 1 ? "<h4 class=pool>" + PoolName(pool) + "</h4>"
                             : "",
      samples, Reserved(trace, pool),
      EventNumber(trace, all.error.empty() ? trace.events.size()
                                           : all.pools[0].moment.played),
      EventNumber(trace, moment.played + moment.request.has_value()),
      moment.wanted_bytes(), moment.request.has_value(), moment.capacity_bytes);
}

}  // namespace

std::string Timeline(const Trace& trace, const Profile& profile) {
  std::vector<Key> keys{
      {"live", "in use"},
      {"cached", "cached"},
      {"free", trace.has_graphs ? "free, or kept for graphs" : "free"},
      {"line held", "held by cucache"}};
  if (!trace.pools[profile.pools[0].pool].reserved.empty()) {
    keys.push_back({"line reserved", "reserved by " + ReserverName(trace)});
  }
  if (!profile.error.empty()) {
    keys.push_back({"unplayed", "would have been in use"});
  }
  std::string plots;
  for (const PoolProfile& pool : profile.pools) {
    plots += Plot(trace, profile, pool);
  }
  return fmt::format(
      "{}<div class='timeline plot' data-times='[{}]'>"
      "<noscript>This plot needs JavaScript.</noscript>{}"
      "<div class=controls><output class=quiet></output>{}"
      "<button name=in>Zoom in</button><button name=out>Zoom out</button>"
      "<button name=all>Show all</button></div></div>\n",
      Legend(keys), Times(trace), plots,
      trace.ticks.size() > 1 ? "<button name=axis></button>" : "");
}

}  // namespace cucache::trace
