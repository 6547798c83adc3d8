// Users' text, made safe for each place where it is written.
#pragma once

#include <strings.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.h"

namespace cucache::trace {

// Valid UTF-8 without control characters: other bytes become \xNN.
std::string Printable(std::string_view text);
// For messages: printable, shortened and in single quotes.
std::string Quoted(std::string_view text);
// For HTML text and quoted attributes.
std::string HtmlText(std::string_view text);
using detail::CsvText;
using detail::NeedsApostrophe;

// Compares ASCII letters without case.
inline bool EqualsFolded(std::string_view a, std::string_view b) {
  return a.size() == b.size() &&
         (a.empty() || strncasecmp(a.data(), b.data(), a.size()) == 0);
}
// "1,234,567".
std::string Grouped(std::uint64_t number);
// "1.07", or "-" if `whole` is 0.
std::string Ratio(std::uint64_t part, std::uint64_t whole);
// "1 free", "2 frees".
std::string Counted(std::uint64_t number, std::string_view noun);

}  // namespace cucache::trace
