#include "trace/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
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

// Where `path` leads, even if nothing is there yet.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  std::error_code error;
  for (int hops = 0; hops < 40; ++hops) {
    const std::filesystem::path next = read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / next;
  }
  return path;
}

std::string NameOfDescriptor(int fd) {
  return "/proc/self/fd/" + std::to_string(fd);
}

}  // namespace

OutputFile::OutputFile(const std::string& path, const std::string& input)
    : name_(path == "-" ? "standard output" : Printable(path)) {
  if (path.empty()) throw InvalidArgument("the output's name is empty");
  struct stat old {};
  struct stat source {};
  const bool exists = Stat(path, STDOUT_FILENO, &old);
  if (!exists && errno != ENOENT) FailWithErrno();
  if (exists && S_ISREG(old.st_mode) && Stat(input, STDIN_FILENO, &source) &&
      old.st_dev == source.st_dev && old.st_ino == source.st_ino) {
    throw InvalidArgument(name_ + ": it is the input; name another output");
  }
  if (path == "-" || path == "/dev/stdout") {
    fd_ = dup(STDOUT_FILENO);
  } else if (exists && !S_ISREG(old.st_mode)) {
    fd_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (!exists || access(path.c_str(), W_OK) == 0) {
    OpenDraft(path);
    if (exists && fd_ >= 0) fchmod(fd_, old.st_mode & 0777);
  }
  if (fd_ < 0) FailWithErrno();
  stream_ = gzdopen(dup(fd_), path.ends_with(".gz") ? "wb" : "wbT");
  if (stream_ == nullptr) FailWithErrno();
  gzbuffer(stream_, 1 << 16);
}

OutputFile::~OutputFile() { Discard(); }

void OutputFile::OpenDraft(const std::string& path) {
  const std::filesystem::path target = FollowLinks(path);
  const std::filesystem::path folder = target.parent_path() / ".";
  target_ = target;
  draft_ = folder / (".cucache-" + std::to_string(std::random_device()()));
  // A draft without a name leaves nothing behind even if the process is killed.
  fd_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (fd_ >= 0 && access(NameOfDescriptor(fd_).c_str(), F_OK) == 0) return;
  if (fd_ >= 0) close(fd_);
  fd_ = open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  draft_has_name_ = fd_ >= 0;
}

void OutputFile::Write(std::string_view text) {
  if (gzfwrite(text.data(), 1, text.size(), stream_) != text.size()) {
    FailWithErrno();
  }
}

void OutputFile::Commit() {
  if (gzclose(std::exchange(stream_, nullptr)) != Z_OK) FailWithErrno();
  if (target_.empty()) return;
  if (!draft_has_name_ &&
      linkat(AT_FDCWD, NameOfDescriptor(fd_).c_str(), AT_FDCWD, draft_.c_str(),
             AT_SYMLINK_FOLLOW) != 0) {
    FailWithErrno();
  }
  draft_has_name_ = true;
  if (rename(draft_.c_str(), target_.c_str()) != 0) FailWithErrno();
  draft_has_name_ = false;
}

void OutputFile::Discard() {
  if (stream_ != nullptr) gzclose(std::exchange(stream_, nullptr));
  if (fd_ >= 0) close(std::exchange(fd_, -1));
  if (std::exchange(draft_has_name_, false)) unlink(draft_.c_str());
}

void OutputFile::FailWithErrno() {
  const std::string cause = std::strerror(errno);
  Discard();
  throw InvalidArgument(name_ + ": cannot write it: " + cause);
}

}  // namespace cucache::trace
