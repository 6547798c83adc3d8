#include "tools/cli/trace_arguments.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "cucache/driver.h"
#include "tools/cli/progress_line.h"
#include "trace/replay/settings.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using Text = const std::string&;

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

void AddLoadFlags(CLI::App& command, trace::LoadOptions* options) {
  command
      .add_option("--device", options->device,
                  "Use only this one of a trace's devices")
      ->type_name("N")
      ->transform(Count(0, trace::kMaxDevices - 1));
  command
      .add_option("--max-size", options->max_bytes,
                  "Refuse a file that unpacks to more")
      ->type_name("SIZE")
      ->default_str(FormatBytes(options->max_bytes))
      ->transform(Size(/*may_be_zero=*/false));
  command
      .add_option("--max-events", options->max_events,
                  "Refuse a trace with more")
      ->type_name("N")
      ->capture_default_str()
      ->transform(Count(1, trace::kMostEvents));
}

void TraceArguments::AddTo(CLI::App& command) {
  command
      .add_option("TRACE", path_,
                  "A cucache trace, PyTorch memory snapshot, PyTorch profiler "
                  "trace or RMM log, gzipped or not; - is standard input")
      ->type_name("FILE")
      ->required();
  AddLoadFlags(command, &options_);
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

void TraceArguments::NamingTheFile(const std::function<void()>& work) const {
  const std::string name =
      path_ == "-" ? "standard input" : trace::Printable(path_);
  try {
    work();
  } catch (const OutOfMemory& error) {
    if (std::string_view(error.what()).starts_with(name)) throw;
    throw OutOfMemory(name + ": " + error.what());
  } catch (const std::bad_alloc&) {
    throw Error(name + ": it is too large for this computer's memory");
  } catch (const std::exception& error) {
    if (std::string_view(error.what()).starts_with(name)) throw;
    throw Error(name + ": " + error.what());
  }
}

void AllocatorArguments::AddTo(CLI::App& command) {
  command
      .add_option("--backend", backend_,
                  "Where to run; auto (the default) is the GPU if there is one")
      ->type_name("auto|cuda|sim")
      ->transform(BackendName());
  command
      .add_option("--capacity", capacity_,
                  "Simulate devices of this size, as 24GiB")
      ->type_name("SIZE")
      ->transform(Size(/*may_be_zero=*/false));
  AddCachingFlags(command, [this](Text name, Text value) {
    settings_.emplace_back(name, value);
  });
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

void AllocatorArguments::Inherit(const trace::Trace& recorded,
                                 trace::ReplayOptions& replay) const {
  // Whether it fits a device is asked of the program as it usually runs.
  replay.as_recorded = recorded.program.recorded() && replay.capacity == 0;
  CuAllocatorOptions& options = replay.allocator;
  for (const auto& setting : trace::SettingsOf(recorded.program)) {
    const char* given = std::getenv(trace::VariableFor(setting.name).c_str());
    if (given == nullptr || *given == '\0') {
      options.Set(setting.name, setting.value);
    }
  }
  for (const auto& [name, value] : settings_) options.Set(name, value);
  options.Check();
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

}  // namespace cucache::cli
