// Writing a file so that a failure leaves the old one. The library, the
// matrices and the command share this, so it is all in the header.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

namespace cucache::detail {

// Returns 0 or the error. A closed pipe and a file size limit would each kill
// the process, so their signals are held back and then swallowed.
inline int WriteWithoutSignals(int descriptor, std::string_view text) {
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

// A new file beside the target, which takes the target's place at Commit. What
// cannot be replaced is written in place: a pipe, a device, /dev/stdout, or a
// file in a folder that is read-only. Every failure is a std::system_error.
class DraftFile {
 public:
  // Checks that the file can be written, but as yet changes nothing.
  explicit DraftFile(const std::string& path) : target_(path) {
    exists_ = stat(path.c_str(), &old_) == 0;
    Check(exists_ ? access(path.c_str(), W_OK) == 0 : errno == ENOENT);
    if (exists_ && !S_ISREG(old_.st_mode)) {
      descriptor();
      return;
    }
    replaces_ = FollowLinks() && access(Beside(".").c_str(), W_OK) == 0;
    Check(replaces_ || exists_);
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() {
    if (descriptor_ >= 0) close(descriptor_);
    if (!draft_.empty()) unlink(draft_.c_str());
  }

  // The draft is begun as late as this, so that a program which is killed
  // during its long work leaves nothing behind.
  int descriptor() {
    if (descriptor_ >= 0) return descriptor_;
    auto path =
        replaces_ ? Beside(".cucache-" + std::to_string(std::random_device()()))
                  : target_;
    descriptor_ = open(
        path.c_str(),
        O_WRONLY | O_CLOEXEC | (replaces_ ? O_CREAT | O_EXCL : O_TRUNC), 0666);
    Check(descriptor_ >= 0);
    if (replaces_) draft_ = std::move(path);
    if (replaces_ && exists_) fchmod(descriptor_, old_.st_mode & 0777);
    return descriptor_;
  }

  void Write(std::string_view text) {
    const int error = WriteWithoutSignals(descriptor(), text);
    if (error != 0) throw std::system_error(error, std::generic_category());
  }

  void Commit() {
    if (!replaces_) return;
    // A network file system may report a full disk only now.
    Check(fdatasync(descriptor()) == 0 || errno == EINVAL);
    if (rename(draft_.c_str(), target_.c_str()) == 0) return draft_.clear();
    // The target is mounted by itself, or is another user's in a shared folder.
    Check(errno == EBUSY || errno == EPERM);
    copy_file(draft_, target_,
              std::filesystem::copy_options::overwrite_existing);
  }

 private:
  static void Check(bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category());
  }

  std::filesystem::path Beside(const std::filesystem::path& name) const {
    return target_.parent_path() / name;
  }

  // Unlike canonical(), this follows a link to a file that is not there yet.
  // Returns false for a link that stands for an open descriptor.
  bool FollowLinks() {
    for (; is_symlink(target_); target_ = Beside(read_symlink(target_))) {
      if (canonical(Beside(".")).native().starts_with("/proc/")) return false;
    }
    return true;
  }

  std::filesystem::path target_;
  struct stat old_ {};
  bool exists_ = false;
  bool replaces_ = false;
  std::filesystem::path draft_;  // Empty unless there is one.
  int descriptor_ = -1;
};

inline void ReplaceFile(const std::string& path, std::string_view text) {
  DraftFile file(path);
  file.Write(text);
  file.Commit();
}

}  // namespace cucache::detail
