#include "tools/cli/progress_line.h"

#include <unistd.h>

#include <cstdio>

namespace cucache::cli {

ProgressLine::~ProgressLine() {
  if (shown_) std::fputs("\033[K", stderr);
}

trace::Progress ProgressLine::callback() {
  if (isatty(STDERR_FILENO) == 0) return nullptr;
  return [this](std::string_view stage, double share) {
    if (Clock::now() < next_) return;
    next_ = Clock::now() + std::chrono::milliseconds(100);
    shown_ = true;
    // The cursor is left at the start, so that a warning overwrites the line.
    std::fprintf(stderr, "\033[K%.*s %.0f%%\r", static_cast<int>(stage.size()),
                 stage.data(), 100 * share);
  };
}

}  // namespace cucache::cli
