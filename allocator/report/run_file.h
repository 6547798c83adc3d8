// The memory files through which a process talks to the `cucache run` above it.
// The preload library includes this, so it uses only the C library.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace cucache::detail {

// Opens, for appending, the file that a variable names; -1 if there is none.
inline int OpenRunFile(const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr) return -1;
  const int file = open(path, O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC);
  // A process that outlives the command may find another file at that path.
  // Only a memory file can be without seals.
  if (file < 0 || fcntl(file, F_GET_SEALS) == 0) return file;
  close(file);
  return -1;
}

}  // namespace cucache::detail
