// Names for the places in a program that allocate.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "trace/trace.h"

namespace cucache::trace {

// The frames of a stack, innermost first.
std::vector<std::string_view> FramesOf(const Trace& trace, std::uint32_t stack);

// A Python frame reads "src/model.py:12 forward".
bool IsPythonFrame(std::string_view frame);
// Whether torch.compile wrote its file, in which each tensor has its own line.
bool IsGeneratedFrame(std::string_view frame);
// Whether it is that, or is in an installed package, a framework or the
// language's runtime.
bool IsLibraryFrame(std::string_view frame);
// Without its folders or its C++ arguments.
std::string ShortFrame(std::string_view frame);

// For a value of Event::tag: its tag, and the innermost of the user's own
// frames, as "model.py:12 forward ← train.py:40 main". Empty if it has neither.
std::string SiteName(const Trace& trace, std::uint32_t site);

// To a user, sites of one name are one site.
class Namesakes {
 public:
  explicit Namesakes(const Trace& trace) : trace_(trace) {}

  // The first site of that name that was asked about.
  std::uint32_t Of(std::uint32_t site);

 private:
  const Trace& trace_;
  std::map<std::uint32_t, std::uint32_t> by_site_;
  std::map<std::string, std::uint32_t> by_name_;
};

// At most about `longest` bytes of `text`, with "..." for the rest.
std::string Shortened(std::string_view text, std::size_t longest);

}  // namespace cucache::trace
