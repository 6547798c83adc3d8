#pragma once

#include <cstdint>
#include <string>

#include "test/differential/way.h"

namespace differential {

// Runs the random program of that seed on a new stand-in device, and returns
// all that it saw: the values that it read, its errors, and any violation. The
// program depends on the seed and the contract alone, so two ways that keep the
// same contract must give the same text.
std::string RunProgram(Way& way, std::uint64_t seed);

}  // namespace differential
