#include "trace/page/timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "trace/diagnose/wording.h"
#include "trace/page/html.h"
#include "trace/replay/whole.h"

namespace cucache::trace {
namespace {

// [event, bytes] for the most that was reserved in each slice, and its last.
nlohmann::json Reserved(const Trace& trace, const TracePool& pool) {
  constexpr std::size_t kSlices = 1000;
  const std::size_t slice = trace.events.size() / kSlices + 1;
  nlohmann::json points = nlohmann::json::array();
  for (auto first = pool.reserved.begin(); first != pool.reserved.end();) {
    const auto end = std::ranges::lower_bound(first, pool.reserved.end(),
                                              first->event + slice, {},
                                              &TracePool::Reserved::event);
    const auto most =
        std::ranges::max_element(first, end, {}, &TracePool::Reserved::bytes);
    points.push_back({EventNumber(trace, most->event), most->bytes});
    if (most != end - 1) {
      points.push_back({EventNumber(trace, end[-1].event), end[-1].bytes});
    }
    first = end;
  }
  return points;
}

}  // namespace

std::string Timeline(const Trace& trace, const Profile& all,
                     const PoolProfile& profile) {
  const TracePool& pool = trace.pools[profile.pool];
  const Moment& moment = profile.moment;
  const bool stopped = !all.error.empty();
  nlohmann::json samples = nlohmann::json::array();
  for (const Sample& at : profile.samples) {
    samples.push_back({EventNumber(trace, at.event), at.in_use_bytes,
                       at.cached_bytes, at.held_bytes, at.driver_calls});
  }
  // It holds numbers alone, so nothing in it can end its element.
  const nlohmann::json data{
      {"samples", samples},
      {"reserved", Reserved(trace, pool)},
      {"replayed", EventNumber(trace, stopped ? all.pools[0].moment.played
                                              : trace.events.size())},
      {"moment",
       {{"event",
         EventNumber(trace, moment.played + moment.request.has_value())},
        {"bytes", moment.wanted_bytes()},
        {"failed", moment.request.has_value()},
        {"room", moment.capacity_bytes}}}};

  std::vector<Key> keys{{"live", "in use"},
                        {"cached", "cached"},
                        {"free", "free"},
                        {"line held", "held by cucache"}};
  if (!pool.reserved.empty()) {
    keys.push_back({"line reserved", "reserved by " + ReserverName(trace)});
  }
  if (stopped) keys.push_back({"unplayed", "would have been in use"});
  return fmt::format(
      "{}<div class='timeline plot'><script type=application/json>{}</script>"
      "<noscript>This plot needs JavaScript.</noscript>"
      "<svg viewBox='0 0 1000 330' role=img aria-label='Memory and driver "
      "calls over time'></svg>"
      "<div class=controls><output class=quiet></output>"
      "<button name=in>Zoom in</button><button name=out>Zoom out</button>"
      "<button name=all>Show all</button></div></div>\n",
      Legend(keys), data.dump());
}

}  // namespace cucache::trace
