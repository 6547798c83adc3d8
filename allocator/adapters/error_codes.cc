#include "adapters/error_codes.h"

#include <atomic>
#include <cstdio>
#include <new>
#include <utility>

#include "adapters/wrap.h"

namespace cucache::detail {
namespace {

// With no destructor it still works in the thread's, and the process's, exit
// handlers. It is small because the library's thread-local storage is static,
// and dlopen has little of that to give.
struct LastError {
  cucacheError_t code;
  char message[512];
};
constinit thread_local LastError last_error{};

constinit std::atomic<bool> explain = false;
constinit std::atomic<Status> last_explained = Status::kSuccess;

}  // namespace

void ExplainFailures() noexcept { explain = true; }

void PrintLastError() noexcept {
  std::fprintf(stderr, "cucache: %s\n", last_error.message);
}

cucacheError_t Fail(Status status, const char* message) noexcept {
  std::snprintf(last_error.message, sizeof last_error.message, "%s", message);
  // A program may look for the largest size that fits by failing many times.
  if (explain && last_explained.exchange(status) != status) PrintLastError();
  return last_error.code = Code(status);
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
  return std::exchange(last_error.code, cucacheError_t{});
}

cucacheError_t cucachePeekAtLastError() { return last_error.code; }

const char* cucacheGetLastErrorMessage() { return last_error.message; }
