// The report's pictures, as inline SVG that takes its colours from the page.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "trace/page/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

// A CSS class that sets --colour, and what it stands for (already HTML).
struct Key {
  std::string colour;
  std::string label;
};
std::string Legend(const std::vector<Key>& keys);

// In use, cached and held over the trace, and what its own allocator reserved.
std::string MemoryPlot(const Trace& trace, const PoolProfile& profile);
std::string DriverCallPlot(const Trace& trace, const PoolProfile& profile);

// Held memory in address order, wrapped into rows, with the gaps between
// segments closed. Live blocks with tags[i] have the colour "tag<i>".
inline constexpr std::size_t kTagColours = 5;
std::string AddressMap(std::span<const BlockInfo> blocks,
                       std::span<const std::string> tags);

// A tag as HTML, shortened to about `longest` bytes.
std::string TagHtml(std::string_view tag, std::size_t longest);

}  // namespace cucache::trace
