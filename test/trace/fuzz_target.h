// What the fuzzer and the seeded run in the tests both do with an input.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cucache/error.h"
#include "trace/read/load.h"
#include "trace/replay/whole.h"

namespace cucache::trace {

// A file in memory, with a name that can be opened.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = "") {
    if (write(fd_, bytes.data(), bytes.size()) != std::ssize(bytes)) {
      throw std::runtime_error("cannot write a file in memory");
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(fd_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_ = memfd_create("trace", 0);
};

inline Trace LoadBytes(std::string_view bytes,
                       const LoadOptions& options = {}) {
  return LoadTrace(MemoryFile(bytes).path(), options);
}

// Whether a Player could follow every event without a bad index or pointer.
inline bool IsPlayable(const Trace& trace) {
  std::vector<bool> live(trace.slots);
  for (const auto* events : {&trace.events, &trace.leftovers}) {
    for (const Event& event : *events) {
      if (event.thread >= trace.threads ||
          (event.stream < kLegacy &&
           event.stream >= trace.stream_devices.size())) {
        return false;
      }
      if (!event.has_block()) continue;
      if (event.slot >= trace.slots || event.pool >= trace.pools.size() ||
          event.tag >= trace.tags.size() ||
          live[event.slot] == (event.op == Op::kAlloc)) {
        return false;
      }
      live[event.slot] = event.op != Op::kFree;
    }
  }
  return live == std::vector<bool>(trace.slots);
}

// Returns whether `bytes` is a trace. Anything but a clean refusal or a
// playable trace is an exception.
inline bool LoadOrRefuse(std::string_view bytes) {
  LoadOptions options;
  options.max_bytes = 1 << 20;
  try {
    const Trace trace = LoadBytes(bytes, options);
    if (IsPlayable(trace) && IsPlayable(WholeProgram(trace).value_or(trace)))
      return true;
  } catch (const InvalidArgument&) {
    return false;
  }
  throw std::logic_error("a trace was accepted that cannot be played");
}

}  // namespace cucache::trace
