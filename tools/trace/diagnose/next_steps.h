#pragma once

#include <string>
#include <vector>

#include "trace/diagnose/diagnosis.h"
#include "trace/trace.h"

namespace cucache::trace {

struct NextStep {
  std::string text;  // Whole sentences.
  // What to type, if anything. Each such line is enough by itself.
  std::string line{};
  // The line is for learning more, and does not make the program fit.
  bool is_for_recording = false;
};

// What to do about a diagnosis, with what concerns the program's own allocator
// first.
std::vector<NextStep> NextSteps(const Trace& trace, const Diagnosis& diagnosis);

}  // namespace cucache::trace
