#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trace/read/input.h"
#include "trace/trace.h"

namespace cucache::trace {

// How deeply a pickle's or a JSON file's containers may nest.
inline constexpr int kMaxNesting = 100;

// No LoadOptions allow more, as event indices and slots are 32 bits wide.
inline constexpr std::uint64_t kMostEvents = 4'000'000'000;

struct LoadOptions {
  std::optional<int> device;  // Keeps this device's events alone.
  std::uint64_t max_bytes = kDefaultMaxFileBytes;  // Once unpacked.
  std::uint64_t max_events = 50'000'000;
  Progress progress;
};

// Ends the refusal of a file that is of no known kind.
inline constexpr const char* kFormatsRead =
    "; the formats that are read are a cucache trace, a PyTorch memory "
    "snapshot, a PyTorch profiler trace and an RMM log, each plain or gzipped";

// Reads a trace in any supported format, which is recognised by content. Throws
// InvalidArgument with the file, the place in it and the cause.
Trace LoadTrace(const std::string& path, const LoadOptions& options = {});
Trace LoadTrace(Input& input, const LoadOptions& options);
// False for the formats that are not CSV.
bool MayBeTable(const Input& input);

// "RMM log, 8,000 events, 3 threads"; and "NAME (the same)".
std::string Contents(const Trace& trace);
std::string Describe(const Trace& trace);

}  // namespace cucache::trace
