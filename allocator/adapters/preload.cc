// libcucache-preload. Under LD_PRELOAD its definitions of CUDA's names come
// before those of a shared CUDA runtime.
//
// Every process that the program starts inherits it, so it needs only the C
// library, and loads libcucache at the first CUDA call. By then the program has
// loaded the runtime that it wants, which libcucache therefore shares.
//
// Nothing here takes a lock: the first call may come from a constructor that
// the loader is running, and a look-up that two threads repeat does no harm.
#include "adapters/preload.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "adapters/intercepted.h"
#include "report/run_file.h"

namespace cucache::detail {
namespace {

// With the status that the loader gives for a missing library or symbol.
[[noreturn]] void GiveUp(const char* what, const char* why) {
  std::fprintf(stderr, "cucache: cannot load %s: %s\n", what, why);
  _exit(127);
}

void* Demand(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) GiveUp(name, dlerror());
  return address;
}

// Noted at the start, as it may be relative to a folder that the program
// leaves. A library's constructor may call CUDA before ours has run, though.
constinit char own_path[PATH_MAX] = "";
[[gnu::constructor]] void NoteOwnPath() {
  Dl_info self{};
  if (own_path[0] == '\0' && dladdr(own_path, &self) != 0) {
    [[maybe_unused]] const char* path = realpath(self.dli_fname, own_path);
  }
}

void* OpenMainLibrary() {
  // A program that already uses cucache keeps its one pool.
  if (void* loaded = dlopen(kMainLibrary, RTLD_NOW | RTLD_NOLOAD))
    return loaded;
  NoteOwnPath();
  char path[sizeof(own_path) + sizeof(kMainLibrary)];
  const int folder = static_cast<int>(basename(own_path) - own_path);
  std::snprintf(path, sizeof(path), "%.*s%s", folder, own_path, kMainLibrary);
  void* library = dlopen(path, RTLD_NOW);
  if (library == nullptr) GiveUp(kMainLibrary, dlerror());
  return library;
}

void* FindIntercept(const char* name) {
  return Demand(OpenMainLibrary(), name);
}

// The path of the first loaded file whose name has that start and that part.
const char* FindLoaded(const char* start, const char* part = "") {
  struct Search {
    const char* start;
    const char* part;
    const char* found;
  } search{start, part, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        const char* name = basename(object->dlpi_name);
        if (std::strstr(name, wanted.start) != name ||
            std::strstr(name, wanted.part) == nullptr) {
          return 0;
        }
        wanted.found = object->dlpi_name;
        return 1;
      },
      &search);
  return search.found;
}

// A wheel may have put a hash in a runtime's name.
const char* FindOurRuntime() {
  return FindLoaded("libcudart", ".so." CUCACHE_CUDA_MAJOR);
}

// The next definition may be another tool's, which then keeps its turn. But a
// runtime that came with a plug-in is out of that scope, and one of another
// version is not the one that the caller was linked to.
void* FindInRuntime(const char* name) {
  const char* ours = FindOurRuntime();
  if (void* next = dlsym(RTLD_NEXT, name)) {
    Dl_info owner{};
    if (ours == nullptr || dladdr(next, &owner) == 0 ||
        std::strstr(basename(owner.dli_fname), "libcudart") == nullptr) {
      return next;
    }
  }
  const char* path = ours != nullptr ? ours : FindLoaded("libcudart");
  if (path == nullptr) GiveUp(name, "no shared CUDA runtime is loaded");
  return Demand(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), name);
}

void Tell(int tally, const char* word) {
  [[maybe_unused]] const ssize_t written =
      write(tally, word, std::strlen(word) + 1);
}

void TellServed() {
  static constinit std::atomic<bool> told = false;
  if (told.load(std::memory_order_relaxed) || told.exchange(true)) return;
  const int tally = OpenRunFile(kTallyVariable);
  if (tally < 0) return;
  Tell(tally, kServed);
  close(tally);
}

// Also at exit, since a program that cucache cannot see calls nothing here.
[[gnu::destructor]] void TellLoadedFiles() {
  int tally = OpenRunFile(kTallyVariable);
  if (tally < 0) return;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* file) {
        const char* name = object->dlpi_name;
        char path[PATH_MAX];
        if (realpath(*name != '\0' ? name : "/proc/self/exe", path)) {
          Tell(*static_cast<int*>(file), path);
        }
        return 0;
      },
      &tally);
  close(tally);
}

unsigned long long FilesEverLoaded() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        *static_cast<unsigned long long*>(result) = object->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

constinit std::atomic<unsigned long long> files_surveyed = 0;
constinit std::atomic<bool> aside = false;    // New calls go to the runtime.
constinit std::atomic<bool> started = false;  // Some have gone to the pool.

// What the program has loaded decides how it is served.
void Survey() {
  const unsigned long long files = FilesEverLoaded();
  if (files == files_surveyed.load(std::memory_order_acquire)) return;
  TellLoadedFiles();
  if (FindLoaded(kTorchLibrary) != nullptr || FindOurRuntime() == nullptr) {
    aside = true;
  }
  if (!aside) {
    reinterpret_cast<void (*)()>(FindIntercept("cucacheInterceptStart"))();
    started = true;
  }
  files_surveyed.store(files, std::memory_order_release);
}

bool Watching() {
  if (files_surveyed.load(std::memory_order_acquire) == 0) Survey();
  return !aside.load(std::memory_order_relaxed);
}

bool Owning() { return Watching() || started; }

// A library that was loaded since the last block may be about to share the
// next.
bool Allocating() {
  Survey();
  if (aside.load(std::memory_order_relaxed)) return false;
  TellServed();
  return true;
}

bool MakeRoom(cudaError_t pending) {
  return started && reinterpret_cast<decltype(&cucacheInterceptMakeRoom)>(
                        FindIntercept("cucacheInterceptMakeRoom"))(pending);
}

// The function that `find` gives for `name`, which `known` then remembers.
template <typename Function>
Function* Remembered(std::atomic<Function*>& known, void* (*find)(const char*),
                     const char* name) {
  Function* function = known.load(std::memory_order_acquire);
  if (function == nullptr) [[unlikely]] {
    function = reinterpret_cast<Function*>(find(name));
    known.store(function, std::memory_order_release);
  }
  return function;
}

}  // namespace
}  // namespace cucache::detail

namespace detail = cucache::detail;

// libcucache makes its own calls through __real_f wherever that exists (see
// driver/cuda/unwrapped.cc), so they never come back here.
#define CUCACHE_REAL(f, parameters, arguments)                               \
  CUCACHE_C_API cudaError_t __real_##f parameters {                          \
    static constinit std::atomic<Real_##f*> known;                           \
    auto* const real = detail::Remembered(known, detail::FindInRuntime, #f); \
    return real arguments;                                                   \
  }
#define CUCACHE_RETRY(name, f, parameters, arguments)                  \
  cudaError_t name parameters {                                        \
    if (!detail::started) return __real_##f arguments;                 \
    return detail::WithRoom(__real_cudaPeekAtLastError,                \
                            __real_cudaGetLastError, detail::MakeRoom, \
                            [&] { return __real_##f arguments; });     \
  }
#define CUCACHE_PRELOAD(f, parameters, arguments, wanted, real)          \
  CUCACHE_C_API cudaError_t f parameters {                               \
    static constinit std::atomic<decltype(&cucacheIntercept_##f)> known; \
    if (!detail::wanted()) return real arguments;                        \
    auto* const ours = detail::Remembered(known, detail::FindIntercept,  \
                                          "cucacheIntercept_" #f);       \
    return ours(CUCACHE_THEN arguments real);                            \
  }

#define CUCACHE_PRELOAD_ALLOCATING(f, ...)        \
  CUCACHE_REAL(f, __VA_ARGS__)                    \
  static CUCACHE_RETRY(Retry_##f, f, __VA_ARGS__) \
      CUCACHE_PRELOAD(f, __VA_ARGS__, Allocating, Retry_##f)
#define CUCACHE_PRELOAD_OWNING(f, ...) \
  CUCACHE_REAL(f, __VA_ARGS__)         \
  CUCACHE_PRELOAD(f, __VA_ARGS__, Owning, __real_##f)
#define CUCACHE_PRELOAD_WATCHED(f, ...) \
  CUCACHE_REAL(f, __VA_ARGS__)          \
  CUCACHE_PRELOAD(f, __VA_ARGS__, Watching, __real_##f)
#define CUCACHE_PRELOAD_RETRIED(f, ...) \
  CUCACHE_REAL(f, __VA_ARGS__)          \
  CUCACHE_C_API CUCACHE_RETRY(f, f, __VA_ARGS__)

extern "C" {

// For the Python package, once it has become a framework's allocator.
CUCACHE_C_API void cucachePreloadStandAside() {
  detail::aside = true;
  detail::TellServed();
}

CUCACHE_WATCHED_CALLS(CUCACHE_PRELOAD_WATCHED)
CUCACHE_OWNING_CALLS(CUCACHE_PRELOAD_OWNING)
CUCACHE_SHARING_CALLS(CUCACHE_PRELOAD_OWNING)
CUCACHE_ALLOCATING_CALLS(CUCACHE_PRELOAD_ALLOCATING)
CUCACHE_RETRIED_CALLS(CUCACHE_PRELOAD_RETRIED)

}  // extern "C"
