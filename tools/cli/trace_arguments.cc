#include "tools/cli/trace_arguments.h"

#include <filesystem>
#include <iostream>

#include "cucache/driver.h"
#include "tools/cli/progress_line.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using Text = const std::string&;

std::size_t ParsePositiveBytes(Text text) {
  const std::size_t bytes = ParseBytes(text);
  if (bytes == 0) throw InvalidArgument("the size must be more than 0");
  return bytes;
}

// The variable is often still set from recording the trace.
void SpareInput(Text input, const char* variable, std::string* output) {
  std::error_code error;
  if (std::filesystem::equivalent(input == "-" ? "/dev/stdin" : input, *output,
                                  error)) {
    std::cerr << "cucache: warning: " << variable
              << " names the input, and is ignored\n";
    output->clear();
  }
}

}  // namespace

void TraceArguments::AddTo(Command& command) {
  const trace::LoadOptions defaults;
  command.arguments.insert(
      command.arguments.end(),
      {{"TRACE", "FILE",
        "A cucache trace, PyTorch memory snapshot, PyTorch profiler trace or "
        "RMM log, gzipped or not; - is standard input",
        [this](Text text) { path_ = text; }, /*required=*/true},
       {"--device", "N", "Use only this one of the file's devices",
        [this](Text text) {
          options_.device = ParseCount(text, 0, trace::kMaxDevices - 1);
        }},
       {"--max-size", "SIZE",
        "Refuse a file that unpacks to more (default " +
            FormatBytes(defaults.max_bytes) + ")",
        [this](Text text) { options_.max_bytes = ParsePositiveBytes(text); }},
       {"--max-events", "N",
        "Refuse a trace with more (default " +
            std::to_string(defaults.max_events) + ")",
        [this](Text text) {
          options_.max_events = ParseCount(text, 1, trace::kMostEvents);
        }}});
}

trace::Trace TraceArguments::Load() const {
  trace::Trace loaded;
  {
    ProgressLine line;
    trace::LoadOptions options = options_;
    options.progress = line.callback();
    loaded = trace::LoadTrace(path_, options);
  }
  for (const std::string& warning : loaded.warnings) {
    std::cerr << "cucache: warning: " << loaded.name << ": " << warning << "\n";
  }
  return loaded;
}

void AllocatorArguments::AddTo(Command& command) {
  const auto option = [this](const char* name) {
    return [this, name](Text text) {
      CuAllocatorOptions().Set(name, text);  // So that an error names the flag.
      settings_.emplace_back(name, text);
    };
  };
  command.arguments.insert(
      command.arguments.end(),
      {{"--backend", "auto|cuda|sim",
        "Where to run; auto (the default) is the GPU if there is one",
        [this](Text text) { backend_ = ParseBackend(text); }},
       {"--capacity", "SIZE", "Simulate devices of this size, as 24GiB",
        [this](Text text) { capacity_ = ParsePositiveBytes(text); }},
       {"--source", "segments|mapped|direct", "Where memory comes from",
        option("source")},
       {"--memory-factor", "F", "Bound on bytes held over the peak in use",
        option("memory_factor")},
       {"--delete-factor", "F",
        "Least share of the peak that an eviction frees",
        option("delete_factor")},
       {"--limit", "SIZE", "Hard cap on bytes held", option("limit")},
       {"--initial-reservation", "SIZE", "Memory taken at the first allocation",
        option("initial_reservation")},
       {"--no-cache", "", "Send every call to the driver",
        [this](Text) { settings_.emplace_back("cache_memory", "false"); }}});
}

trace::ReplayOptions AllocatorArguments::Resolve(Text input) {
  trace::ReplayOptions options;
  CuAllocatorOptions& allocator = options.allocator;
  allocator = CuAllocatorOptions::FromEnvironment();
  for (const auto& [name, value] : settings_) allocator.Set(name, value);
  allocator.Check();
  allocator.backend = ChooseBackend(allocator.backend);
  SpareInput(input, "CUCACHE_TRACE", &allocator.trace);
  SpareInput(input, "CUCACHE_REPORT", &allocator.report);
  options.capacity = capacity_;
  return options;
}

Backend AllocatorArguments::ChooseBackend(Backend from_environment) {
  if (capacity_ != 0) {
    if (backend_ != Backend::kCuda) return Backend::kSim;
    throw InvalidArgument(
        "--capacity sizes the simulated device; on a GPU, use --limit");
  }
  const Backend asked = backend_.value_or(from_environment);
  if (asked != Backend::kDefault) return asked;
  std::string why_not;
  if (CudaAvailable(&why_not)) return Backend::kCuda;
  // What follows the semicolon is advice to simulate.
  why_simulated_ = why_not.substr(0, why_not.find(';'));
  return Backend::kSim;
}

Argument OutputArgument(const char* value, const char* help,
                        std::string* path) {
  return {"-o,--output", value, help, [path](Text text) { *path = text; },
          /*required=*/true};
}

}  // namespace cucache::cli
