// Pieces of text that errors, warnings and reports share. Many files include
// this, so fmt stays out of it.
#pragma once

#include <unistd.h>

#include <string>
#include <string_view>

namespace cucache::detail {

// One line on stderr.
void Warn(std::string_view message) noexcept;

// "0x7f0012000000".
std::string FormatPointer(const void* pointer);

// With that many decimals, whatever the locale.
std::string FormatNumber(double value, int decimals);

// A user's text in double quotes, harmless on a terminal.
std::string Quote(std::string_view text);

// A user's text for JSON. Each byte that is not UTF-8 becomes the character of
// the same value.
std::string AsUtf8(std::string_view text);

// `path` with each %p replaced by the process id.
std::string ExpandPath(std::string_view path, pid_t process = getpid());

}  // namespace cucache::detail
