// How a user's text goes into a CSV cell, which the library and the command
// share. The library exports none of this, so it is all in the header.
#pragma once

#include <string>
#include <string_view>

namespace cucache::detail {

// Whether a spreadsheet would run `text` as a formula, or drop its first
// letter.
inline bool NeedsApostrophe(std::string_view text) {
  return text.substr(0, 1).find_first_of("=+-@\t\r'") == 0;
}

// A quoted CSV cell, with an apostrophe before text that needs one. The trace
// reader drops it again.
inline std::string CsvText(std::string_view text) {
  std::string cell = NeedsApostrophe(text) ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell += '"';
}

}  // namespace cucache::detail
