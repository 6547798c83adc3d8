#include "trace/text.h"

#include <fmt/core.h>

#include <algorithm>

namespace cucache::trace {
namespace {

// The length of the character that starts `text`; 0 if it is not UTF-8.
std::size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = 2 + (lead >= 0xE0) + (lead >= 0xF0);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & 0x7F >> length;
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xC0) != 0x80) return 0;
    code = code << 6 | (c & 0x3F);
  }
  const bool overlong = length > 2 && code < (length == 3 ? 0x800U : 0x10000U);
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

// Copies `text`, but lets `escape` write control characters, bytes that are not
// UTF-8 and those in `special`.
template <typename Escape>
std::string Escaped(std::string_view text, std::string_view special,
                    Escape escape) {
  std::string out;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    const std::size_t length = CharacterLength(text);
    if (length == 0 || byte < 0x20 || byte == 0x7F ||
        special.find(text[0]) != std::string_view::npos) {
      out += escape(byte);
      text.remove_prefix(1);
    } else {
      out += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return out;
}

std::string Hex(unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  return {kDigits[byte >> 4], kDigits[byte & 15]};
}

std::string Between(char quote, const std::string& text) {
  return quote + text + quote;
}

}  // namespace

std::string Printable(std::string_view text) {
  return Escaped(text, "",
                 [](unsigned char byte) { return "\\x" + Hex(byte); });
}

std::string Quoted(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return Between('\'', Printable(text.substr(0, kLongest)) +
                           (text.size() > kLongest ? "..." : ""));
}

std::string JsonString(std::string_view text) {
  return Between('"', Escaped(text, "\"\\<>&", [](unsigned char byte) {
                   return byte < 0x80 ? "\\u00" + Hex(byte) : "\\ufffd";
                 }));
}

std::string HtmlText(std::string_view text) {
  return Escaped(Printable(text), "\"'<>&",
                 [](unsigned char byte) { return "&#x" + Hex(byte) + ";"; });
}

bool NeedsApostrophe(std::string_view text) {
  return text.substr(0, 1).find_first_of("=+-@\t\r'") == 0;
}

std::string CsvText(std::string_view text) {
  std::string cell = NeedsApostrophe(text) ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return Between('"', cell);
}

bool EqualsFolded(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                    [](char a, char b) {
                      return (a >= 'A' && a <= 'Z' ? a | 0x20 : a) == b;
                    });
}

std::string Grouped(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) {
    text.insert(end - 3, 1, ',');
  }
  return text;
}

std::string Ratio(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.2f}", static_cast<double>(part) / whole);
}

std::string Counted(std::uint64_t number, std::string_view noun) {
  return Grouped(number) + " " + std::string(noun) + (number == 1 ? "" : "s");
}

}  // namespace cucache::trace
