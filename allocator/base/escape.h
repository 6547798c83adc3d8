// Which characters of a user's text are escaped, wherever it is shown. The
// library and the command share this.
#pragma once

#include <utf8cpp/utf8.h>

#include <string>
#include <string_view>

namespace cucache::detail {

// Copies `text`, but lets `escape` write each control character, each byte that
// is not UTF-8 and each character of `special`, all of which are below 256.
template <typename Escape>
std::string Escaped(std::string_view text, std::wstring_view special,
                    Escape escape) {
  std::string out;
  for (auto next = text.begin(); next != text.end();) {
    const auto invalid = utf8::find_invalid(next, text.end());
    while (next != invalid) {
      const auto start = next;
      const auto code = static_cast<wchar_t>(utf8::unchecked::next(next));
      if (code < 0x20 || (code >= 0x7F && code < 0xA0) ||
          special.find(code) != std::wstring_view::npos) {
        out += escape(static_cast<unsigned char>(code));
      } else {
        out.append(start, next);
      }
    }
    if (next != text.end()) out += escape(static_cast<unsigned char>(*next++));
  }
  return out;
}

}  // namespace cucache::detail
