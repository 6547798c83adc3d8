// The words in which a user turns something on or off.
#pragma once

#include <string>
#include <string_view>

namespace cucache::detail {

// `text` in lower case, without the white space around it.
std::string Word(std::string_view text);

// Reads 1, true, yes or on, and 0, false, no or off, in any case. Throws
// InvalidArgument for anything else; the caller adds the setting's name.
bool ParseSwitch(std::string_view text);

}  // namespace cucache::detail
