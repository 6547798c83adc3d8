// The flags become CUCACHE_ variables, which the program and its children
// inherit along with LD_PRELOAD.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <memory>
#include <system_error>

#include "allocator/adapters/preload.h"
#include "cucache/drop_in.h"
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

// What an executable says about its own calls, before it has run.
enum class Linkage { kUnknown, kStaticRuntime, kCucache };

// It holds the name of each library that it loads, and a static runtime brings
// a table of error names that survives stripping.
Linkage LinkageOf(std::string_view image) {
  const auto holds = [&](std::string_view text) {
    return memmem(image.data(), image.size(), text.data(), text.size()) !=
           nullptr;
  };
  if (!image.starts_with(ELFMAG)) return Linkage::kUnknown;
  if (holds(detail::kMainLibrary)) return Linkage::kCucache;
  return !holds("libcudart.so") && holds("cudaErrorCudartUnloading")
             ? Linkage::kStaticRuntime
             : Linkage::kUnknown;
}

Linkage LinkageOfFile(const std::string& program) {
  std::error_code error;
  const std::size_t size = fs::file_size(program, error);
  const int file = error ? -1 : open(program.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return Linkage::kUnknown;
  void* image = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (image == MAP_FAILED) return Linkage::kUnknown;
  const Linkage linkage = LinkageOf({static_cast<const char*>(image), size});
  munmap(image, size);
  return linkage;
}

// Counts the processes that allocate: see adapters/preload.h. The file has no
// name but this process's descriptor, so nothing is ever left behind.
class Tally {
 public:
  Tally()
      : file_(memfd_create("cucache-run", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
    if (file_ < 0) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot make a memory file");
    }
    SetVariable(detail::kTallyVariable,
                fs::canonical("/proc/self") / "fd" / std::to_string(file_));
  }
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { close(file_); }

  off_t processes() const { return lseek(file_, 0, SEEK_END); }

 private:
  int file_;
};

void WarnOfSharedOutput(off_t processes, const std::string& output) {
  std::error_code error;
  if (processes < 2 || !NamesFile(output) || NamesEachProcess(output) ||
      !fs::is_regular_file(output, error)) {
    return;
  }
  std::cerr << "cucache: warning: " << processes << " processes wrote "
            << trace::Quoted(output)
            << " over each other; put %p in its name for a file each\n";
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

  const std::string name = trace::Quoted(words[0]);
  const Linkage linkage = LinkageOfFile(FindProgram(words[0]));
  if (linkage == Linkage::kStaticRuntime) {
    std::cerr << "cucache: warning: " << name
              << " links the CUDA runtime statically, so cucache run cannot "
                 "see its calls. Rebuild it with nvcc -cudart shared, or link "
                 "it with cucache-wrap.\n";
  }
  const Tally tally;
  const ChildOutcome outcome = RunToEnd(words);
  if (outcome.started && linkage == Linkage::kUnknown &&
      tally.processes() == 0) {
    std::cerr << "cucache: warning: " << name
              << " made no call that cucache could see. It sees cudaMalloc and "
                 "its relatives in a shared CUDA runtime, but not a static "
                 "one, cudaMallocAsync or the driver API.\n";
  }
  WarnOfSharedOutput(tally.processes(), options.report);
  WarnOfSharedOutput(tally.processes(), options.trace);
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
                "Write the usage report at exit: stderr, stdout, FILE or "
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
