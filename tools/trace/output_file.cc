#include "trace/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "cucache/error.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

bool Stat(const std::string& path, int standard_fd, struct stat* status) {
  return (path == "-" ? fstat(standard_fd, status)
                      : stat(path.c_str(), status)) == 0;
}

}  // namespace

OutputFile::OutputFile(const std::string& path, const std::string& input)
    : name_(path == "-" ? "standard output" : Printable(path)),
      mode_(path.ends_with(".gz") ? "wb" : "wbT") {
  if (path.empty()) throw InvalidArgument("the output's name is empty");
  struct stat old {};
  struct stat source {};
  const bool exists = Stat(path, STDOUT_FILENO, &old);
  Check(exists || errno == ENOENT);
  if (exists && S_ISREG(old.st_mode) && Stat(input, STDIN_FILENO, &source) &&
      old.st_dev == source.st_dev && old.st_ino == source.st_ino) {
    throw InvalidArgument(name_ + ": it is the input; name another output");
  }
  if (path == "-" || path == "/dev/stdout") {
    Attach(dup(STDOUT_FILENO));
  } else if (exists && !S_ISREG(old.st_mode)) {
    Attach(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    // Unlike canonical(), this follows a link to a file that is not there yet.
    for (target_ = path; is_symlink(target_);) {
      target_ = target_.parent_path() / read_symlink(target_);
    }
    Check(access((target_.parent_path() / ".").c_str(), W_OK) == 0);
    Check(!exists || access(path.c_str(), W_OK) == 0);
  }
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) gzclose(stream_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::Attach(int fd) {
  Check(fd >= 0);
  stream_ = gzdopen(fd, mode_);
  Check(stream_ != nullptr);
}

// The draft is begun as late as this so that a command which is killed during
// its long work leaves nothing behind.
gzFile_s* OutputFile::Stream() {
  if (stream_ != nullptr) return stream_;
  const auto draft = target_.parent_path() /
                     (".cucache-" + std::to_string(std::random_device()()));
  const int fd =
      open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (fd >= 0) draft_ = draft;
  Attach(fd);
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) {
    fchmod(fd, old.st_mode & 0777);
  }
  return stream_;
}

void OutputFile::Write(std::string_view text) {
  Check(gzfwrite(text.data(), 1, text.size(), Stream()) == text.size());
}

void OutputFile::Commit() {
  const int closed = gzclose(Stream());
  stream_ = nullptr;
  Check(closed == Z_OK);
  Check(draft_.empty() || rename(draft_.c_str(), target_.c_str()) == 0);
  draft_.clear();
}

void OutputFile::Check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = std::strerror(errno);
  throw InvalidArgument(name_ + ": cannot write it: " + cause);
}

}  // namespace cucache::trace
