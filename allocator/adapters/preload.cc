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
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "adapters/intercepted.h"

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
  void* library = OpenMainLibrary();
  reinterpret_cast<void (*)()>(Demand(library, "cucacheInterceptStart"))();
  return Demand(library, name);
}

void AddToTally() {
  const char* path = std::getenv(kTallyVariable);
  if (path == nullptr) return;
  const int tally = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
  if (tally < 0) return;
  // A process that outlives the command may find another file at that path.
  // Only a memory file can be without seals.
  if (fcntl(tally, F_GET_SEALS) == 0) {
    [[maybe_unused]] const ssize_t written = write(tally, "+", 1);
  }
  close(tally);
}

void* FindAllocatingIntercept(const char* name) {
  static constinit std::atomic<bool> counted = false;
  if (!counted.exchange(true)) AddToTally();
  return FindIntercept(name);
}

void* FindInRuntime(const char* name) {
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  // A runtime that came with a plug-in or a Python module is out of that scope.
  // The program's was loaded before any that libcucache brought.
  const char* path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        if (std::strncmp(basename(object->dlpi_name), "libcudart", 9) != 0) {
          return 0;
        }
        *static_cast<const char**>(found) = object->dlpi_name;
        return 1;
      },
      &path);
  if (path == nullptr) GiveUp(name, "no shared CUDA runtime is loaded");
  return Demand(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), name);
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
#define CUCACHE_PRELOAD(f, parameters, arguments, find)                      \
  CUCACHE_API cudaError_t __real_##f parameters {                            \
    static constinit std::atomic<Real_##f*> known;                           \
    auto* const real = detail::Remembered(known, detail::FindInRuntime, #f); \
    return real arguments;                                                   \
  }                                                                          \
  CUCACHE_API cudaError_t f parameters {                                     \
    static constinit std::atomic<decltype(&cucacheIntercept_##f)> known;     \
    auto* const ours =                                                       \
        detail::Remembered(known, find, "cucacheIntercept_" #f);             \
    return ours(CUCACHE_THEN arguments __real_##f);                          \
  }
#define CUCACHE_PRELOAD_ALLOCATING(...) \
  CUCACHE_PRELOAD(__VA_ARGS__, detail::FindAllocatingIntercept)
#define CUCACHE_PRELOAD_OTHER(...) \
  CUCACHE_PRELOAD(__VA_ARGS__, detail::FindIntercept)

extern "C" {
CUCACHE_ALLOCATING_CALLS(CUCACHE_PRELOAD_ALLOCATING)
CUCACHE_OTHER_CALLS(CUCACHE_PRELOAD_OTHER)
}
