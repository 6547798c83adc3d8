#include "trace/read/plain_digits.h"

#include <charconv>

namespace cucache::trace {
namespace {

// "880" for "8.80E+02". Empty unless every digit of the number is written.
std::string WithoutExponent(std::string_view text) {
  const std::size_t e = text.find_first_of("eE");
  if (e == 1 && text.substr(2) == "+00") return std::string(1, text[0]);
  if (e < 3 || text.substr(e + 1, 1) != "+" ||
      (text[1] != '.' && text[1] != ',')) {
    return "";
  }
  std::size_t power = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data() + e + 2, end, power).ptr != end ||
      power > e - 2 || text.find_first_not_of('0', 2 + power) != e) {
    return "";
  }
  return std::string(1, text[0]).append(text.substr(2, power));
}

}  // namespace

std::string PlainDigits(std::string_view text, bool decimal_comma) {
  if (text.find_first_of("eE") != std::string_view::npos)
    return WithoutExponent(text);
  if (text.starts_with('+') || text.starts_with('\'')) text.remove_prefix(1);
  const std::size_t mark = text.find_last_not_of('0');
  if (mark != std::string_view::npos &&
      (text[mark] == '.' || text[mark] == ',') && text.size() - mark != 4) {
    text = text.substr(0, mark);
  }
  const std::size_t lead = text.find_first_not_of("0123456789");
  if (lead == std::string_view::npos) return std::string(text);
  if (lead == 0 || lead > 3 || text[0] == '0') return "";
  std::string digits(text.substr(0, lead));
  text.remove_prefix(lead);
  for (const std::string_view gap :
       {",", ".", " ", "'", "_", "\xC2\xA0", "\xE2\x80\xAF"}) {
    if (!text.starts_with(gap)) continue;
    const bool may_be_decimal = gap == "." || (gap == "," && decimal_comma);
    if (may_be_decimal && text.size() == 4) return "";
    while (text.starts_with(gap) && text.size() >= gap.size() + 3) {
      digits += text.substr(gap.size(), 3);
      text.remove_prefix(gap.size() + 3);
    }
    break;
  }
  return text.empty() ? digits : "";
}

}  // namespace cucache::trace
