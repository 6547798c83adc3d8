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

// A spreadsheet that splits lines on semicolons or tabs does not honour quotes
// that follow a comma, so for it a cell may start within ours. This says
// whether `rest`, following `previous`, would then need an apostrophe.
inline bool NeedsInnerApostrophe(char previous, std::string_view rest) {
  if (std::string_view(";\t\r\n").find(previous) == std::string_view::npos) {
    return false;
  }
  const std::size_t first = rest.find_first_not_of(" \"");
  return first != std::string_view::npos && NeedsApostrophe(rest.substr(first));
}

// A quoted CSV cell, with an apostrophe wherever one is needed. The trace
// reader drops them again.
inline std::string CsvText(std::string_view text) {
  std::string cell = NeedsApostrophe(text) ? "\"'" : "\"";
  for (std::size_t i = 0; i < text.size(); ++i) {
    cell.append(text[i] == '"' ? 2 : 1, text[i]);
    if (NeedsInnerApostrophe(text[i], text.substr(i + 1))) cell += '\'';
  }
  return cell += '"';
}

}  // namespace cucache::detail
