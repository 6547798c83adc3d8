#include "trace/page/address_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "trace/diagnose/holders.h"
#include "trace/page/html.h"
#include "trace/sites.h"

namespace cucache::trace {
namespace {

// Lays blocks end to end. Those too small to see are pooled until they are not,
// which bounds the picture's size.
class MapPainter {
 public:
  MapPainter(const Trace& trace, std::size_t total_bytes,
             std::span<const std::uint32_t> coloured)
      : trace_(trace),
        scale_(kRows * kWidth / std::max<std::size_t>(total_bytes, 1)),
        coloured_(coloured) {}

  void Add(const Span& block) {
    if (IsGapBetween(last_, block) && at_ - last_mark_ >= 2 * kVisible) {
      last_mark_ = at_;
      marks_ += fmt::format("M{:.1f} {}v{}", std::fmod(at_, kWidth),
                            std::floor(at_ / kWidth) * kRowHeight, kBarHeight);
    }
    last_ = block;

    const double length = block.bytes * scale_;
    if (length >= kVisible) {
      FlushSmall();
      at_ += length;
      return Paint(Colour(block), Describe(block));
    }
    at_ += length;
    small_[Colour(block)] += length;
    if (at_ - painted_ >= kVisible) FlushSmall();
  }

  std::string Finish() {
    FlushSmall();
    return fmt::format(
        "<div class=plot><svg viewBox='0 0 {} {}' role=img "
        "aria-label='The address map'>{}<path class=edge "
        "d='{}'/></svg></div>\n",
        kWidth, kRows * kRowHeight, body_, marks_);
  }

 private:
  static constexpr int kRows = 12;
  static constexpr double kWidth = 1000;
  static constexpr double kRowHeight = 20;
  static constexpr double kVisible = 4;
  static constexpr double kBarHeight = kRowHeight - 3;
  // Past this size, a picture's blocks no longer name their sites.
  static constexpr std::size_t kMostBytes = 300'000;

  std::string Colour(const Span& block) const {
    if (block.state == Span::State::kLive)
      return SiteColour(coloured_, block.tag);
    return block.state == Span::State::kCached ? "cached" : "free";
  }

  std::string Describe(const Span& block) const {
    constexpr std::array kStates{"in use", "cached", "free"};
    return fmt::format("<title>{} {}\n{}</title>", FormatBytes(block.bytes),
                       kStates.at(static_cast<int>(block.state)),
                       body_.size() < kMostBytes
                           ? ShortHtml(SiteName(trace_, block.tag), 120)
                           : "");
  }

  void FlushSmall() {
    const auto most = std::max_element(
        small_.begin(), small_.end(),
        [](const auto& a, const auto& b) { return a.second < b.second; });
    if (most != small_.end() && at_ - painted_ > 0.25) Paint(most->first, "");
    small_.clear();
  }

  // Covers what is unpainted. A single block, which has a title, ends in a
  // seam.
  void Paint(const std::string& colour, const std::string& title) {
    std::string path;
    while (painted_ < at_) {
      const double row = std::floor(painted_ / kWidth);
      const double end = std::min(at_, (row + 1) * kWidth);
      const double seam = end == at_ && !title.empty() ? 0.8 : 0;
      path += fmt::format("M{:.1f} {}h{:.1f}", painted_ - row * kWidth,
                          row * kRowHeight + kBarHeight / 2,
                          std::max(end - painted_ - seam, 0.0));
      painted_ = end;
    }
    body_ += fmt::format("<path class='bar {}' d='{}'>{}</path>", colour, path,
                         title);
  }

  const Trace& trace_;
  const double scale_;
  const std::span<const std::uint32_t> coloured_;
  // Along the rows, as if they were one.
  double at_ = 0;
  double painted_ = 0;
  double last_mark_ = 0;
  Span last_;
  std::map<std::string, double> small_;  // Unpainted lengths, by colour.
  std::string body_;
  std::string marks_;
};

}  // namespace

std::string SiteColour(std::span<const std::uint32_t> coloured,
                       std::uint32_t site) {
  const auto found = std::ranges::find(coloured, site);
  return found == coloured.end()
             ? "live"
             : fmt::format("tag{}", found - coloured.begin());
}

std::string AddressMap(const Trace& trace, std::span<const Span> layout,
                       std::span<const std::uint32_t> coloured) {
  std::size_t total = 0;
  for (const Span& span : layout) total += span.bytes;
  MapPainter painter(trace, total, coloured);
  for (const Span& span : layout) painter.Add(span);
  return painter.Finish();
}

}  // namespace cucache::trace
