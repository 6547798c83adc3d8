#include "cucache/types.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/messages.h"
#include "cucache/error.h"

namespace cucache {
namespace {

// The bytes in one "", "k", "kb", "kib" and so on; 0 for anything else.
std::size_t UnitBytes(std::string_view text) {
  std::string unit;
  for (const unsigned char c : text) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string suffix = unit.substr(1);
  if (power == std::string_view::npos) return 0;
  if (!suffix.empty() && suffix != "b" && suffix != "ib") return 0;
  std::size_t bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= suffix == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

const char* Name(Backend backend) {
  return std::array{"default", "cuda", "sim"}.at(static_cast<int>(backend));
}

const char* Name(Source source) {
  return std::array{"segments", "mapped", "direct"}.at(
      static_cast<int>(source));
}

const char* Name(Prefer prefer) {
  return std::array{"memory", "overlap"}.at(static_cast<int>(prefer));
}

const char* Name(MemoryKind kind) {
  return std::array{"device", "pinned", "managed"}.at(static_cast<int>(kind));
}

std::string FormatBytes(std::size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return detail::FormatNumber(value, 2) + " " + kUnits.at(unit);
}

std::size_t ParseBytes(std::string_view text) {
  const char* end = text.data() + text.size();
  const char* start = text.data();
  while (start != end && *start == ' ') ++start;
  double number = 0;
  const auto [rest, error] = std::from_chars(start, end, number);
  const std::size_t unit =
      error == std::errc() ? UnitBytes(std::string_view(rest, end - rest)) : 0;
  const double bytes = number * static_cast<double>(unit);
  // A fraction of a byte is more likely a share of the device, or a thousands
  // separator, than a size.
  if (unit == 0 || !(bytes >= 0) ||
      (unit == 1 && number != std::floor(number))) {
    throw InvalidArgument("'" + std::string(text) +
                          "' is not a size; write it as 4096, 512MiB or 8GiB");
  }
  if (bytes >= 0x1p53) {
    throw InvalidArgument("the size '" + std::string(text) + "' is too large");
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace cucache
