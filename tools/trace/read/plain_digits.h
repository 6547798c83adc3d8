#pragma once

#include <string>
#include <string_view>

namespace cucache::trace {

// The digits of a whole number that a spreadsheet has dressed up, as in "+12",
// "12.0" or "1,200,000". Empty for anything else, and for "1.000", which is one
// or a thousand according to where it was written.
std::string PlainDigits(std::string_view text, bool decimal_comma);

}  // namespace cucache::trace
