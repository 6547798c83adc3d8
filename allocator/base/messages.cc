#include "base/messages.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <iostream>

#include "base/text.h"

namespace cucache::detail {

void Warn(std::string_view message) noexcept {
  try {
    std::cerr << "cucache: " + std::string(message) + "\n";
  } catch (...) {  // There is nowhere left to say it.
  }
}

std::string FormatPointer(const void* pointer) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(),
                            reinterpret_cast<std::uintptr_t>(pointer), 16)
                  .ptr;
  return "0x" + std::string(digits.begin(), end);
}

std::string FormatNumber(double value, int decimals) {
  std::array<char, 340> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value,
                            std::chars_format::fixed, decimals)
                  .ptr;
  return {digits.begin(), end};
}

std::string Quote(std::string_view text) {
  const auto escape = [](unsigned char code) -> std::string {
    if (code == '"' || code == '\\') return {'\\', static_cast<char>(code)};
    std::array<char, 7> escaped{};
    std::snprintf(escaped.data(), escaped.size(), "\\u%04x", code);
    return escaped.data();
  };
  return '"' + Escaped(text, L"\"\\", escape) + '"';
}

std::string ExpandPath(std::string_view path) {
  std::string expanded(path);
  for (std::size_t at; (at = expanded.find("%p")) != std::string::npos;) {
    expanded.replace(at, 2, std::to_string(getpid()));
  }
  return expanded;
}

}  // namespace cucache::detail
