// Which characters of a user's text are escaped, wherever it is shown. The
// library and the command share this.
#pragma once

#include <utf8cpp/utf8.h>

#include <string>
#include <string_view>

namespace cucache::detail {

// Those that a terminal obeys, or that reorder the text around them.
inline bool IsControl(wchar_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x61C ||
         code == 0x200E || code == 0x200F ||
         (code >= 0x202A && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

// Copies `text`, but lets `escape` write the code of each control character,
// each byte that is not UTF-8 and each character of `special`.
template <typename Escape>
std::string Escaped(std::string_view text, std::wstring_view special,
                    Escape escape) {
  std::string out;
  for (auto next = text.begin(); next != text.end();) {
    const auto invalid = utf8::find_invalid(next, text.end());
    while (next != invalid) {
      const auto start = next;
      const auto code = static_cast<wchar_t>(utf8::unchecked::next(next));
      if (IsControl(code) || special.find(code) != std::wstring_view::npos) {
        out += escape(static_cast<int>(code));
      } else {
        out.append(start, next);
      }
    }
    if (next != text.end()) out += escape(static_cast<unsigned char>(*next++));
  }
  return out;
}

}  // namespace cucache::detail
