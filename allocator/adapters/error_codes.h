// Turns exceptions into CUDA's error codes, and keeps each thread's last.
#pragma once

#include "cucache/cucache.h"
#include "cucache/error.h"

namespace cucache::detail {

constexpr cucacheError_t Code(Status status) {
  return static_cast<cucacheError_t>(status);
}

// These record a failure and return its code. The second is called from a
// handler, for the exception in flight.
[[gnu::cold]] cucacheError_t Fail(Status status, const char* message) noexcept;
[[gnu::cold]] cucacheError_t FailWithException() noexcept;

// Makes `error` this thread's last, with no message.
void KeepError(cucacheError_t error) noexcept;

// Writes this thread's last failure to stderr.
void PrintLastError() noexcept;

template <typename Call>
[[gnu::always_inline]] inline cucacheError_t Guarded(Call call) {
  try {
    call();
    return Code(Status::kSuccess);
  } catch (...) {
    return FailWithException();
  }
}

// Stores what `allocate` returns, or null if it fails.
template <typename T, typename Call>
[[gnu::always_inline]] inline cucacheError_t Allocating(T** result,
                                                        Call allocate) {
  if (result == nullptr) [[unlikely]] {
    return Fail(Status::kInvalidValue, "the pointer for the result is null");
  }
  try {
    *result = allocate();
    return Code(Status::kSuccess);
  } catch (...) {
    *result = nullptr;
    return FailWithException();
  }
}

}  // namespace cucache::detail
