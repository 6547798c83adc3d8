#include "trace/text.h"

#include <fmt/format.h>

#include "base/escape.h"

namespace cucache::trace {

std::string Printable(std::string_view text) {
  return detail::Escaped(text, L"", [](int code) {
    return code > 0xFF ? fmt::format("\\u{:04x}", code)
                       : fmt::format("\\x{:02x}", code);
  });
}

std::string Quoted(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return fmt::format("'{}{}'", Printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string HtmlText(std::string_view text) {
  return detail::Escaped(Printable(text), L"\"'<>&", [](int code) {
    return fmt::format("&#x{:02x};", code);
  });
}

std::string Grouped(std::uint64_t number) {
  return fmt::to_string(fmt::group_digits(number));
}

std::string Ratio(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return "-";
  return fmt::format("{:.2f}", static_cast<double>(part) / whole);
}

std::string Counted(std::uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", Grouped(number), noun, number == 1 ? "" : "s");
}

}  // namespace cucache::trace
