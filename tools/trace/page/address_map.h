#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "trace/trace.h"

namespace cucache::trace {

// The CSS class of a live block: "tag<i>" for the site coloured[i], of which
// there are at most kSiteColours.
inline constexpr std::size_t kSiteColours = 5;
std::string SiteColour(std::span<const std::uint32_t> coloured,
                       std::uint32_t site);

// The spans in order, as inline SVG, wrapped into rows with the gaps between
// segments closed.
std::string AddressMap(const Trace& trace, std::span<const Span> layout,
                       std::span<const std::uint32_t> coloured);

}  // namespace cucache::trace
