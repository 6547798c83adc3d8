#pragma once

#include <chrono>
#include <string_view>

#include "trace/trace.h"

namespace cucache::cli {

// "replaying 42%" on standard error, if that is a terminal and the work has
// taken half a second. It is erased at the end of its scope.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Null where nothing would be shown.
  trace::Progress callback();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point next_ = Clock::now() + std::chrono::milliseconds(500);
  bool shown_ = false;
};

}  // namespace cucache::cli
