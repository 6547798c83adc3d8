#include "trace/page/html.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/sites.h"
#include "trace/text.h"

namespace cucache::trace {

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

std::string Remark(std::string_view text) {
  return fmt::format("<p class=quiet>{}</p>\n", text);
}

std::string Percent(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? "-" : fmt::format("{:.1f}%", 100.0 * part / whole);
}

std::string Bar(std::string_view colour, std::uint64_t part,
                std::uint64_t whole) {
  return fmt::format("<b class={} style='width:{}'></b>", colour,
                     Percent(part, std::max<std::uint64_t>(whole, 1)));
}

std::string Legend(const std::vector<Key>& keys) {
  std::string html = "<ul class=legend>";
  for (const Key& key : keys) {
    html += fmt::format("<li><i class='{}'></i>{}", key.colour, key.label);
  }
  return html + "</ul>\n";
}

std::string ShortHtml(std::string_view text, std::size_t longest) {
  return HtmlText(Shortened(text, longest));
}

}  // namespace cucache::trace
