#include "report/quiet_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "base/messages.h"

namespace cucache::detail {
namespace {

// Returns 0 or the error. A closed pipe and a file size limit would each kill
// the process, so their signals are held back and then swallowed.
int WriteAll(int descriptor, std::string_view text) {
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int error = 0;
  while (!text.empty() && error == 0) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  if (error == EPIPE || error == EFBIG) {
    const timespec at_once{};
    sigtimedwait(&fatal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

}  // namespace

QuietFile::QuietFile(std::string path, const char* what)
    : path_(std::move(path)), what_(what) {
  const int saved = errno;
  descriptor_ =
      open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) Fail(errno);
  errno = saved;
}

QuietFile::~QuietFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool QuietFile::Write(std::string_view text) {
  if (descriptor_ < 0) return false;
  const int saved = errno;
  const int error = WriteAll(descriptor_, text);
  if (error != 0) {
    close(std::exchange(descriptor_, -1));
    Fail(error);
  }
  errno = saved;
  return error == 0;
}

void QuietFile::Fail(int error) {
  Warn(std::string("cannot write ") + what_ + " to " + Quote(path_) + ": " +
       std::generic_category().message(error));
}

}  // namespace cucache::detail
