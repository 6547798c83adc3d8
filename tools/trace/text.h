// Users' text, made safe for each place where it is written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cucache::trace {

// Valid UTF-8 without control characters: other bytes become \xNN.
std::string Printable(std::string_view text);
// For messages: printable, shortened and in single quotes.
std::string Quoted(std::string_view text);
// A JSON string with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);
// For HTML text and quoted attributes.
std::string HtmlText(std::string_view text);
// A quoted CSV cell, with an apostrophe before anything that a spreadsheet
// would run as a formula. CsvReader::Text undoes it.
std::string CsvText(std::string_view text);
// Whether CsvText puts an apostrophe before `text`.
bool NeedsApostrophe(std::string_view text);

// Compares ASCII letters without case; `lower` is in lower case.
bool EqualsFolded(std::string_view text, std::string_view lower);
// "1,234,567".
std::string Grouped(std::uint64_t number);
// "1.07", or "-" if `whole` is 0.
std::string Ratio(std::uint64_t part, std::uint64_t whole);
// "1 free", "2 frees".
std::string Counted(std::uint64_t number, std::string_view noun);

}  // namespace cucache::trace
