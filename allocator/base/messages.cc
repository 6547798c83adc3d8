#include "base/messages.h"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <iterator>

#include "base/escape.h"

namespace cucache::detail {

void Warn(std::string_view message) noexcept {
  try {
    std::cerr << fmt::format("cucache: {}\n", message);
  } catch (...) {  // There is nowhere left to say it.
  }
}

std::string FormatPointer(const void* pointer) {
  return fmt::to_string(pointer);
}

std::string FormatNumber(double value, int decimals) {
  return fmt::format("{:.{}f}", value, decimals);
}

std::string Quote(std::string_view text) {
  const auto escape = [](int code) {
    return code == '"' || code == '\\' ? fmt::format("\\{:c}", code)
                                       : fmt::format("\\u{:04x}", code);
  };
  return fmt::format("\"{}\"", Escaped(text, L"\"\\", escape));
}

std::string AsUtf8(std::string_view text) {
  return Escaped(text, L"", [](int code) {
    std::string character;
    utf8::unchecked::append(code, std::back_inserter(character));
    return character;
  });
}

std::string ExpandPath(std::string_view path, pid_t process) {
  std::string expanded(path);
  for (std::size_t at; (at = expanded.find("%p")) != std::string::npos;) {
    expanded.replace(at, 2, std::to_string(process));
  }
  return expanded;
}

}  // namespace cucache::detail
