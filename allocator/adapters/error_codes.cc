#include "adapters/error_codes.h"

#include <pthread.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "adapters/wrap.h"

namespace cucache::detail {
namespace {

constinit thread_local cucacheError_t last_error{};

// The thread's message, from malloc. A thread_local string would be gone before
// static destructors free their blocks, and an array would use up the little
// static thread-local storage that dlopen has to give.
pthread_key_t MessageKey() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    return pthread_key_create(&made, std::free) == 0 ? made : PTHREAD_KEYS_MAX;
  }();
  return key;
}

void KeepMessage(const char* message) {
  void* old = pthread_getspecific(MessageKey());
  char* copy = strdup(message);
  std::free(pthread_setspecific(MessageKey(), copy) == 0 ? old : copy);
}

constinit std::atomic<bool> explain = false;
constinit std::atomic<Status> last_explained = Status::kSuccess;

}  // namespace

void ExplainFailures() noexcept { explain = true; }

void KeepError(cucacheError_t error) noexcept { last_error = error; }

void PrintLastError() noexcept {
  std::fprintf(stderr, "cucache: %s\n", cucacheGetLastErrorMessage());
}

cucacheError_t Fail(Status status, const char* message) noexcept {
  KeepMessage(message);
  // A program may look for the largest size that fits by failing many times.
  if (explain && last_explained.exchange(status) != status) PrintLastError();
  return last_error = Code(status);
}

cucacheError_t FailWithException() noexcept {
  try {
    throw;
  } catch (const DriverError& error) {
    return Fail(error.status(), error.what());
  } catch (const OutOfMemory& error) {
    return Fail(Status::kOutOfMemory, error.what());
  } catch (const SizeOverflow& error) {
    return Fail(Status::kOutOfMemory, error.what());
  } catch (const std::bad_alloc&) {
    return Fail(Status::kOutOfMemory, "the host is out of memory");
  } catch (const InvalidArgument& error) {
    return Fail(Status::kInvalidValue, error.what());
  } catch (const GuardViolation& error) {
    return Fail(Status::kIllegalAddress, error.what());
  } catch (const std::exception& error) {
    return Fail(Status::kUnknown, error.what());
  } catch (...) {
    return Fail(Status::kUnknown, "a pressure callback threw");
  }
}

}  // namespace cucache::detail

using cucache::detail::last_error;

cucacheError_t cucacheGetLastError() {
  return std::exchange(last_error, cucacheError_t{});
}

cucacheError_t cucachePeekAtLastError() { return last_error; }

const char* cucacheGetLastErrorMessage() {
  const void* message = pthread_getspecific(cucache::detail::MessageKey());
  return message != nullptr ? static_cast<const char*>(message) : "";
}
