#include "base/messages.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <iostream>

namespace cucache::detail {
namespace {

// Of the printable UTF-8 character that `text` starts with; 0 if there is none.
std::size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 3> kLeast{0xA0, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code >= kLeast.at(length - 2) && code <= 0x10FFFF && !surrogate
             ? length
             : 0;
}

}  // namespace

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
  std::string quoted = "\"";
  while (!text.empty()) {
    std::size_t length = CharacterLength(text);
    if (length == 0) {
      constexpr std::string_view kHex = "0123456789abcdef";
      const auto byte = static_cast<unsigned char>(text[0]);
      quoted += {'\\', 'u', '0', '0', kHex[byte / 16], kHex[byte % 16]};
      length = 1;
    } else {
      if (text[0] == '"' || text[0] == '\\') quoted += '\\';
      quoted += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return quoted + '"';
}

std::string ExpandPath(std::string_view path) {
  std::string expanded(path);
  for (std::size_t at; (at = expanded.find("%p")) != std::string::npos;) {
    expanded.replace(at, 2, std::to_string(getpid()));
  }
  return expanded;
}

}  // namespace cucache::detail
