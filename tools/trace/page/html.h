// The pieces that the page is put together from. Every argument is HTML
// already: users' text passes through HtmlText first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cucache::trace {

using Row = std::vector<std::string>;

// A heading that starts with '<' marks a column of text.
std::string Table(const Row& headings, const std::vector<Row>& rows);
std::string Section(std::string_view title, std::string_view body);
std::string Remark(std::string_view text);

// "12.5%", or "-" if `whole` is 0.
std::string Percent(std::uint64_t part, std::uint64_t whole);
// A stretch of a `meter`. A colour is a CSS class that sets --colour.
std::string Bar(std::string_view colour, std::uint64_t part,
                std::uint64_t whole);

struct Key {
  std::string colour;
  std::string label;
};
std::string Legend(const std::vector<Key>& keys);

// Plain text as HTML, shortened to about `longest` bytes.
std::string ShortHtml(std::string_view text, std::size_t longest);

}  // namespace cucache::trace
