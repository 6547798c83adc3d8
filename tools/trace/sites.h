// Names for the places in a program that allocate.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/trace.h"

namespace cucache::trace {

// The frames of a stack, innermost first.
std::vector<std::string_view> FramesOf(const Trace& trace, std::uint32_t stack);

// A Python frame reads "src/model.py:12 forward".
bool IsPythonFrame(std::string_view frame);
// Whether it is in an installed package, a framework or the language's runtime.
bool IsLibraryFrame(std::string_view frame);
// Without its folders or its C++ arguments.
std::string ShortFrame(std::string_view frame);

// For a value of Event::tag: its tag, and the innermost of the user's own
// frames, as "model.py:12 forward ← train.py:40 main". Empty if it has neither.
std::string SiteName(const Trace& trace, std::uint32_t site);

// At most about `longest` bytes of `text`, with "..." for the rest.
std::string Shortened(std::string_view text, std::size_t longest);

}  // namespace cucache::trace
