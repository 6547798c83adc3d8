// The flags become CUCACHE_ variables, which the program and its children
// inherit along with LD_PRELOAD.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <set>
#include <system_error>

#include "allocator/adapters/preload.h"
#include "cucache/drop_in.h"
#include "report/usage_mirror.h"
#include "tools/cli/child.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

namespace fs = std::filesystem;

void SetVariable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

void ExportOption(const std::string& name, const std::string& value) {
  std::string variable = "CUCACHE_";
  for (const char c : name) {
    variable += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  }
  SetVariable(variable, value);
}

void PrependToList(const char* variable, const std::string& item) {
  const char* rest = std::getenv(variable);
  SetVariable(variable,
              rest == nullptr || *rest == '\0' ? item : item + ":" + rest);
}

fs::path FindPreloadLibrary() {
  Dl_info main_library{};
  dladdr(reinterpret_cast<void*>(&DefaultAllocator), &main_library);
  fs::path path = fs::canonical(main_library.dli_fname)
                      .replace_filename(detail::kPreloadLibrary);
  if (!exists(path)) {
    throw Error("there is no " + trace::Printable(path.native()) +
                ", which is built only where the CUDA toolkit is found");
  }
  return path;
}

void Preload(const fs::path& library) {
  const std::string& path = library.native();
  const bool spaced = path.find(' ') != std::string::npos;
  // The loader's lists have no way to quote a separator.
  if (path.find_first_of(spaced ? ":;" : ":") != std::string::npos) {
    throw Error("cannot preload " + trace::Printable(path) +
                ", as its path has a colon or a semicolon; move cucache");
  }
  if (spaced) PrependToList("LD_LIBRARY_PATH", library.parent_path());
  PrependToList("LD_PRELOAD", spaced ? library.filename() : library);
  // AddressSanitizer would refuse to start, for fear that we replace malloc.
  PrependToList("ASAN_OPTIONS", "verify_asan_link_order=0");
}

bool NamesFile(const std::string& output) {
  return !output.empty() && output != "stderr" && output != "stdout";
}

bool NamesEachProcess(const std::string& path) {
  return path.find("%p") != std::string::npos;
}

// The program may change its folder, and may run for days before it writes.
void AnchorOutput(const char* option, const std::string& output) {
  if (!NamesFile(output)) return;
  const fs::path path = fs::absolute(output);
  const fs::path folder = path.parent_path();
  if (NamesEachProcess(folder)) return;
  std::error_code error;
  if (is_directory(path, error)) {
    error = std::make_error_code(std::errc::is_a_directory);
  } else if (access((exists(path, error) ? path : folder).c_str(), W_OK) != 0) {
    error.assign(errno, std::generic_category());
  }
  if (error) {
    throw InvalidArgument(std::string("cannot write the ") + option + " to " +
                          trace::Quoted(output) + ": " + error.message());
  }
  ExportOption(option, path);
}

// A file that the program's processes append to. It has no name but this
// process's descriptor, so nothing is ever left behind.
class RunFile {
 public:
  explicit RunFile(const char* variable)
      : file_(memfd_create("cucache-run", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
        path_(fs::canonical("/proc/self") / "fd" / std::to_string(file_)) {
    if (file_ < 0) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot make a memory file");
    }
    SetVariable(variable, path_);
  }
  RunFile(const RunFile&) = delete;
  RunFile& operator=(const RunFile&) = delete;
  ~RunFile() { close(file_); }

  int descriptor() const { return file_; }
  const fs::path& path() const { return path_; }

 private:
  int file_;
  fs::path path_;
};

// What the program's processes said of themselves: see adapters/preload.h.
struct Sightings {
  explicit Sightings(const RunFile& tally) {
    std::set<std::string> words;
    std::ifstream in(tally.path());
    for (std::string word; std::getline(in, word, '\0');) words.insert(word);
    served = words.erase(detail::kServed) > 0;
    unseen = detail::UnseenAmong({words.begin(), words.end()});
    loaded_torch = std::ranges::any_of(words, [](const fs::path& file) {
      return file.filename() == detail::kTorchLibrary;
    });
  }

  bool served = false;
  bool loaded_torch = false;
  std::vector<detail::UnseenLibrary> unseen;
};

void Warn(const std::string& text) {
  std::cerr << "cucache: warning: " << text << "\n";
}

void WarnOfWhatWasMissed(const std::string& name, bool served,
                         const Sightings& seen) {
  if (!served && seen.loaded_torch) {
    Warn(name +
         " used PyTorch's own allocator, which was left alone. The cucache "
         "command of the Python package replaces it.");
  } else if (!served) {
    Warn(name +
         " made no call that cucache could see. It sees cudaMalloc and its "
         "relatives in a shared CUDA runtime.");
  }
  if (!seen.unseen.empty()) {
    std::cerr << "cucache: cannot see the allocations of "
              << detail::ListUnseen(seen.unseen) << "\n";
  }
}

int RunProgram(const std::vector<std::string>& words) {
  if (words.empty()) {
    throw InvalidArgument("name a program: cucache run [FLAGS] -- PROGRAM");
  }
  // A bad variable is refused here, and not by the program's first cudaMalloc.
  const CuAllocatorOptions options = CuAllocatorOptions::FromEnvironment();
  GetFreeMode();
  AnchorOutput("report", options.report);
  AnchorOutput("trace", options.trace);
  Preload(FindPreloadLibrary());
  // A file that is newer than this is another process's of the same job.
  const std::chrono::nanoseconds now =
      std::chrono::system_clock::now().time_since_epoch();
  SetVariable("CUCACHE_STARTED", std::to_string(now.count()));

  const std::string name = trace::Quoted(words[0]);
  const detail::Linkage linkage = detail::LinkageOf(FindProgram(words[0]));
  const bool hidden = linkage.bypass == detail::Bypass::kStaticRuntime &&
                      !linkage.calls_cucache;
  if (hidden) {
    Warn(name +
         " links the CUDA runtime statically, so cucache run cannot see its "
         "calls. Rebuild it with nvcc -cudart shared, or link it with "
         "cucache-wrap.");
  }
  const RunFile tally(detail::kTallyVariable);
  std::optional<RunFile> mirror;
  if (!options.report.empty()) mirror.emplace(detail::kMirrorVariable);

  const ChildOutcome outcome = RunToEnd(words);
  if (outcome.started) {
    const Sightings seen(tally);
    if (mirror) {
      detail::WriteMissingReports(mirror->descriptor(), options, seen.unseen);
    }
    WarnOfWhatWasMissed(name, seen.served || hidden || linkage.calls_cucache,
                        seen);
  }
  return EndLike(outcome);
}

// Those that followed the flags, and then `rest`, which starts with --.
std::vector<std::string> ProgramWords(std::vector<std::string> words,
                                      std::span<char*> rest) {
  if (words.empty()) return {rest.begin() + !rest.empty(), rest.end()};
  if (words[0].starts_with('-')) throw CLI::ExtrasError({words[0]});
  words.insert(words.end(), rest.begin(), rest.end());
  return words;
}

}  // namespace

void AddRunCommand(CLI::App& app, std::span<char*> rest) {
  CLI::App& command = *app.add_subcommand(
      "run", "Run an unchanged program on cucache: run [FLAGS] -- PROGRAM...");
  command.prefix_command();
  command.footer(
      "Exit status: the program's own, or 2 for a bad flag, 126 if the program "
      "cannot be started and 127 if it is not found.");
  command
      .add_option("--free-mode",
                  "What cudaFree does about unfinished work (default wait)")
      ->type_name("wait|deferred|async")
      ->transform(ReadBy([](const std::string& text) {
        SetVariable("CUCACHE_FREE_MODE", Name(ParseFreeMode(text)));
      }));
  AddOptionFlag(command, "report", "FILE",
                "Write the usage report, however the program ends: stderr, "
                "stdout, FILE or "
                "FILE.json; %p becomes the process id",
                ExportOption);
  AddOptionFlag(command, "trace", "FILE",
                "Record every call; %p becomes the process id", ExportOption);
  AddOptionFlag(command, "stacks", "DEPTH",
                "Record each allocation's call stack in the trace",
                ExportOption);
  AddCachingFlags(command, ExportOption);
  AddOptionFlag(command, "guard-bytes", "SIZE",
                "Put this much after each block, to find overruns",
                ExportOption);
  AddOptionFlag(command, "backend", "cuda|sim",
                "sim takes the memory from a simulated device", ExportOption);
  command.callback([&command, rest] {
    throw CLI::RuntimeError(
        RunProgram(ProgramWords(command.remaining(), rest)));
  });
}

}  // namespace cucache::cli
