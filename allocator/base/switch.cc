#include "base/switch.h"

#include <cctype>

#include "base/messages.h"
#include "cucache/error.h"

namespace cucache::detail {

std::string Word(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return "";
  std::string word(
      text.substr(first, text.find_last_not_of(kSpace) + 1 - first));
  for (char& c : word) {
    c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return word;
}

bool ParseSwitch(std::string_view text) {
  const std::string word = Word(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word == "0" || word == "false" || word == "no" || word == "off") {
    return false;
  }
  throw InvalidArgument(Quote(text) + " is neither true nor false");
}

}  // namespace cucache::detail
