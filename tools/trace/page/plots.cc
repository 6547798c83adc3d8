#include "trace/page/plots.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <map>

#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr double kWidth = 1000;

std::string Svg(double height, std::string_view label, std::string_view body) {
  return fmt::format(
      "<div class=plot><svg viewBox='0 0 {} {}' role=img "
      "aria-label='{}'>{}</svg></div>\n",
      kWidth, height, label, body);
}

// 1, 2 or 5 times a power of ten: the least that covers `top` in `ticks` steps.
std::uint64_t DecimalStep(std::uint64_t top, std::uint64_t ticks) {
  for (std::uint64_t power = 1;; power *= 10) {
    for (const std::uint64_t step : {power, 2 * power, 5 * power}) {
      if (step * ticks >= top) return step;
    }
  }
}

// A quantity against events.
class Chart {
 public:
  using Quantity = std::function<std::uint64_t(const Sample&)>;

  Chart(double height, std::size_t events, std::uint64_t top)
      : height_(height), events_(events), top_(std::max(top * 1.08, 1.0)) {}

  double X(std::size_t event) const {
    return kLeft + (kWidth - kLeft - kRight) * event / events_;
  }
  double Y(std::uint64_t value) const {
    return (height_ - kBottom) * (1 - value / top_);
  }

  void Axes(std::uint64_t step, std::string (*name)(std::uint64_t)) {
    for (std::uint64_t value = 0; value <= top_; value += step) {
      if (Y(value) < 6) break;
      body_ += fmt::format(
          "<path class=grid d='M{0} {1:.1f}H{2}'/>"
          "<text x={3} y={1:.1f} dy=4 text-anchor=end>{4}</text>",
          kLeft, Y(value), kWidth - kRight, kLeft - 8, name(value));
    }
    const std::uint64_t events_step = DecimalStep(events_, 8);
    for (std::size_t event = 0; event <= events_; event += events_step) {
      body_ += fmt::format("<text x={:.1f} y={} text-anchor=middle>{}</text>",
                           X(event), height_ - 6,
                           event == 0 ? "event 0" : Grouped(event));
    }
  }

  // Steps, since each value holds until the next.
  void Draw(std::string_view classes, std::span<const Sample> samples,
            const Quantity& quantity) {
    std::uint64_t last = samples[0].event == 0 ? quantity(samples[0]) : 0;
    std::string path = fmt::format("M{} {:.1f}", kLeft, Y(last));
    for (const Sample& sample : samples) {
      if (quantity(sample) == last) continue;
      last = quantity(sample);
      path += fmt::format("H{:.1f}V{:.1f}", X(sample.event), Y(last));
    }
    path += fmt::format("H{}", kWidth - kRight);
    if (classes.starts_with("area")) path += fmt::format("V{:.1f}z", Y(0));
    body_ += fmt::format("<path class='{}' d='{}'/>", classes, path);
  }

  void MarkPeak(std::size_t event, std::uint64_t value) {
    body_ += fmt::format("<circle class=peak cx={:.1f} cy={:.1f} r=4 />",
                         X(event), Y(value));
  }

  // Bands that give the figures under the pointer.
  void Tooltips(std::span<const Sample> samples) {
    const std::size_t stride = samples.size() / 150 + 1;
    for (std::size_t i = 0; i < samples.size(); i += stride) {
      const auto band =
          samples.subspan(i, std::min(stride, samples.size() - i));
      const Sample& most = *std::max_element(
          band.begin(), band.end(), [](const Sample& a, const Sample& b) {
            return a.in_use_bytes < b.in_use_bytes;
          });
      const std::size_t end =
          i + stride < samples.size() ? samples[i + stride].event : events_;
      body_ += fmt::format(
          "<rect class=band x={:.1f} width={:.1f} height={:.1f}><title>Event "
          "{}\nin use {}\ncached {}\nheld {}</title></rect>",
          X(band[0].event), X(end) - X(band[0].event), Y(0),
          Grouped(most.event), FormatBytes(most.in_use_bytes),
          FormatBytes(most.cached_bytes), FormatBytes(most.held_bytes));
    }
  }

  std::string Finish(std::string_view label) const {
    return Svg(height_, label, body_);
  }

 private:
  static constexpr double kLeft = 64;
  static constexpr double kRight = 30;
  static constexpr double kBottom = 24;

  double height_;
  std::size_t events_;
  double top_;
  std::string body_;
};

std::string RoundBytes(std::uint64_t bytes) {
  std::string text = FormatBytes(bytes);
  const std::size_t zeros = text.find(".00");
  return zeros == std::string::npos ? text : text.erase(zeros, 3);
}

// The most reserved in each slice, in the field for bytes held.
std::vector<Sample> ReservedSamples(const Trace& trace, const TracePool& pool) {
  const std::size_t slice = trace.events.size() / Profile::kSlices + 1;
  std::vector<Sample> samples;
  for (std::size_t i = 0; i < pool.reserved.size();) {
    const std::size_t first = pool.reserved[i].event;
    Sample most{.event = first};
    for (; i < pool.reserved.size() && pool.reserved[i].event < first + slice;
         ++i) {
      most.held_bytes = std::max(most.held_bytes, pool.reserved[i].bytes);
    }
    samples.push_back(most);
    const TracePool::Reserved& last = pool.reserved[i - 1];
    samples.push_back({.event = last.event, .held_bytes = last.bytes});
  }
  return samples;
}

// Lays blocks end to end. Those too small to see are pooled until they are not,
// which bounds the picture's size.
class MapPainter {
 public:
  static constexpr int kRows = 12;
  static constexpr double kRowHeight = 20;

  MapPainter(std::size_t total_bytes, std::span<const std::string> tags)
      : scale_(kRows * kWidth / std::max<std::size_t>(total_bytes, 1)),
        tags_(tags) {}

  void Add(const BlockInfo& block) {
    const auto address = reinterpret_cast<std::uintptr_t>(block.pointer);
    // The bytes that a live block leaves unused at its end are no gap.
    const bool gap = address - next_address_ > last_bytes_ / 8 + 4096;
    if (gap && at_ - last_mark_ >= 2 * kVisible) {
      last_mark_ = at_;
      marks_ += fmt::format("M{:.1f} {}v{}", std::fmod(at_, kWidth),
                            std::floor(at_ / kWidth) * kRowHeight, kBarHeight);
    }
    next_address_ = address + block.bytes;
    last_bytes_ = block.bytes;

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
    return Svg(kRows * kRowHeight, "The address map at the peak",
               body_ + "<path class=edge d='" + marks_ + "'/>");
  }

 private:
  static constexpr double kVisible = 4;
  static constexpr double kBarHeight = kRowHeight - 3;

  std::string Colour(const BlockInfo& block) const {
    const auto tag = std::find(tags_.begin(), tags_.end(), block.tag);
    if (block.state == BlockInfo::State::kLive && tag != tags_.end()) {
      return fmt::format("tag{}", tag - tags_.begin());
    }
    return std::array{"live", "cached", "free", "cached"}.at(
        static_cast<int>(block.state));
  }

  static std::string Describe(const BlockInfo& block) {
    constexpr std::array kStates{"in use", "cached", "free", "pending"};
    return fmt::format("<title>{} {}\n{}</title>", FormatBytes(block.bytes),
                       kStates.at(static_cast<int>(block.state)),
                       TagHtml(block.tag, 40));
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

  const double scale_;
  const std::span<const std::string> tags_;
  // Along the rows, as if they were one.
  double at_ = 0;
  double painted_ = 0;
  double last_mark_ = 0;
  std::uintptr_t next_address_ = 0;
  std::size_t last_bytes_ = 0;
  std::map<std::string, double> small_;  // Unpainted lengths, by colour.
  std::string body_;
  std::string marks_;
};

}  // namespace

std::string TagHtml(std::string_view tag, std::size_t longest) {
  if (tag.size() <= longest) return HtmlText(tag);
  while (longest > 0 && (tag[longest] & 0xC0) == 0x80) --longest;
  return HtmlText(tag.substr(0, longest)) + "&hellip;";
}

std::string Legend(const std::vector<Key>& keys) {
  std::string html = "<ul class=legend>";
  for (const Key& key : keys) {
    html += fmt::format("<li><i class='{}'></i>{}", key.colour, key.label);
  }
  return html + "</ul>\n";
}

std::string MemoryPlot(const Trace& trace, const PoolProfile& profile) {
  const TracePool& pool = trace.pools[profile.pool];
  std::uint64_t top = pool.peak_reserved_bytes;
  for (const Sample& sample : profile.samples) {
    top = std::max(top, sample.held_bytes);
  }
  const auto held = [](const Sample& sample) { return sample.held_bytes; };
  Chart chart(250, trace.events.size(), top);
  chart.Axes(std::bit_ceil(top / 6 + 1), RoundBytes);
  chart.Draw("area free", profile.samples, held);
  chart.Draw("area cached", profile.samples, [](const Sample& sample) {
    return sample.in_use_bytes + sample.cached_bytes;
  });
  chart.Draw("area live", profile.samples,
             [](const Sample& sample) { return sample.in_use_bytes; });
  chart.Draw("line held", profile.samples, held);
  std::vector<Key> keys{{"live", "in use"},
                        {"cached", "cached"},
                        {"free", "free"},
                        {"line held", "held by cucache"}};
  if (pool.peak_reserved_bytes != 0) {
    chart.Draw("line reserved", ReservedSamples(trace, pool), held);
    keys.push_back({"line reserved", "reserved by PyTorch"});
  }
  chart.MarkPeak(pool.peak_event + 1, profile.at_peak.in_use_bytes);
  chart.Tooltips(profile.samples);
  return Legend(keys) + chart.Finish("Memory over time");
}

std::string DriverCallPlot(const Trace& trace, const PoolProfile& profile) {
  const std::uint64_t top = profile.samples.back().driver_calls;
  Chart chart(130, trace.events.size(), top);
  chart.Axes(DecimalStep(top, 4), Grouped);
  chart.Draw("line live", profile.samples,
             [](const Sample& sample) { return sample.driver_calls; });
  return chart.Finish("Driver calls so far");
}

std::string AddressMap(std::span<const BlockInfo> blocks,
                       std::span<const std::string> tags) {
  std::size_t total = 0;
  for (const BlockInfo& block : blocks) total += block.bytes;
  MapPainter painter(total, tags);
  for (const BlockInfo& block : blocks) painter.Add(block);
  return painter.Finish();
}

}  // namespace cucache::trace
