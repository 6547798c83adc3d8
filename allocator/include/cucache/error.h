// Everything cucache throws. After any of these the allocator still works.
#pragma once

#include <stdexcept>
#include <string>

#include "cucache/export.h"
#include "cucache/types.h"

namespace cucache {

class CUCACHE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request cannot be served, even after giving back everything unused.
class CUCACHE_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

// A bad option, size, alignment, device, shape or file. Nothing was changed.
class CUCACHE_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

// A size that no device could hold, usually a negative number cast to size_t.
class CUCACHE_API SizeOverflow : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// A double free, or a pointer that is not the start of a live block.
class CUCACHE_API BadPointer : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// Something wrote past the end of a block (see the guard_bytes option). The
// block has been freed.
class CUCACHE_API GuardViolation : public Error {
 public:
  using Error::Error;
};

// CUDA, or the simulated device, refused a call.
class CUCACHE_API DriverError : public Error {
 public:
  DriverError(Status status, const std::string& message)
      : Error(message), status_(status) {}

  Status status() const { return status_; }

 private:
  Status status_;
};

}  // namespace cucache
