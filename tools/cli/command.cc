#include "tools/cli/command.h"

#include <charconv>
#include <cmath>

#include "cucache/error.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

template <typename Number>
bool Parse(const std::string& text, Number* value) {
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, *value);
  return error == std::errc() && rest == end;
}

}  // namespace

std::uint64_t ParseCount(const std::string& text, std::uint64_t least,
                         std::uint64_t most) {
  std::uint64_t value = 0;
  if (!Parse(text, &value) || value < least || value > most) {
    throw InvalidArgument(trace::Quoted(text) + " is not a whole number from " +
                          trace::Grouped(least) + " to " +
                          trace::Grouped(most));
  }
  return value;
}

double ParseNumber(const std::string& text) {
  double value = 0;
  if (!Parse(text, &value) || !std::isfinite(value)) {
    throw InvalidArgument(trace::Quoted(text) + " is not a number");
  }
  return value;
}

Backend ParseBackend(const std::string& text) {
  if (text == "auto") return Backend::kDefault;
  for (const Backend backend : {Backend::kCuda, Backend::kSim}) {
    if (text == Name(backend)) return backend;
  }
  throw InvalidArgument(trace::Quoted(text) + " is not auto, cuda or sim");
}

}  // namespace cucache::cli
