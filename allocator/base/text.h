// The rules for writing a user's text, which the library and the command share.
// The library exports none of this, so it is all in the header.
#pragma once

#include <iconv.h>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace cucache::detail {

using Iconv = std::unique_ptr<void, int (*)(iconv_t)>;

inline Iconv OpenIconv(const char* to, const char* from) {
  iconv_t handle = iconv_open(to, from);
  if (handle == reinterpret_cast<iconv_t>(-1)) {
    throw std::system_error(errno, std::generic_category(), from);
  }
  return {handle, iconv_close};
}

// The length of the UTF-8 character that starts `text`, with its value in
// `code`. If there is none, the length is 0.
inline std::size_t DecodeUtf8(std::string_view text, wchar_t* code) {
  char* in = const_cast<char*>(text.data());
  char* out = reinterpret_cast<char*>(code);
  std::size_t left = text.size();
  std::size_t room = sizeof *code;
  iconv(OpenIconv("WCHAR_T", "UTF-8").get(), &in, &left, &out, &room);
  return room == 0 && *code <= 0x10FFFF ? in - text.data() : 0;
}

// Copies `text`, but lets `escape` write each control character, each byte that
// is not UTF-8 and each character of `special`, all of which are below 256.
template <typename Escape>
std::string Escaped(std::string_view text, std::wstring_view special,
                    Escape escape) {
  std::string out;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    wchar_t code = byte;
    const std::size_t length =
        byte < 0x80 ? 1 : DecodeUtf8(text.substr(0, 4), &code);
    if (length == 0 || code < 0x20 || (code >= 0x7F && code < 0xA0) ||
        special.find(code) != std::wstring_view::npos) {
      out += escape(length == 0 ? byte : static_cast<unsigned char>(code));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return out;
}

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
