// Keeps the processes of a job from writing over each other's traces and
// reports. The library exports none of this, so it is all in the header.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace cucache::detail {

// The right to write a file, for as long as this object lasts.
//
// A name is taken if another process holds it, or has written it since this one
// started. Then "run.csv" becomes "run.PID.csv". A file from an earlier run is
// there to be replaced. Pipes and devices are shared, and need no claim.
class FileClaim {
 public:
  // Creates the file if there is none, but does not empty it. If that fails,
  // the path stays as it is, for whoever writes it to report.
  explicit FileClaim(const std::string& path, pid_t process = getpid())
      : path_(path) {
    const int saved = errno;
    // Ranks on two machines, or in two containers, can have one process id.
    constexpr int kMostAttempts = 1000;
    for (int attempt = 1; !Try() && attempt < kMostAttempts; ++attempt) {
      std::filesystem::path other = path;
      other.replace_extension(
          std::to_string(process) +
          (attempt > 1 ? "-" + std::to_string(attempt) : "") +
          other.extension().native());
      path_ = other;
      renamed_ = true;
    }
    errno = saved;
  }
  FileClaim(const FileClaim&) = delete;
  FileClaim& operator=(const FileClaim&) = delete;
  ~FileClaim() {
    if (descriptor_ < 0) return;
    close(descriptor_);
    // What this process wrote, it may write again.
    if (getpid() == claimant_) Since() = Now();
  }

  const std::string& path() const { return path_; }
  bool renamed() const { return renamed_; }
  // Open for reading and writing, or -1 if nothing was claimed.
  int descriptor() const { return descriptor_; }

 private:
  static std::int64_t Now() {
    const std::chrono::nanoseconds now =
        std::chrono::system_clock::now().time_since_epoch();
    return now.count();
  }

  // `cucache run` says when its job started, in nanoseconds.
  static std::atomic<std::int64_t>& Since() {
    static std::atomic<std::int64_t> since = [] {
      const char* job = std::getenv("CUCACHE_STARTED");
      return job != nullptr ? std::strtoll(job, nullptr, 10) : Now();
    }();
    return since;
  }
  static inline const std::int64_t at_load_ = Since();

  // False if the name is taken.
  bool Try() {
    struct stat file {};
    if (path_.starts_with("/dev/std") || path_.starts_with("/dev/fd/") ||
        path_.starts_with("/proc/") ||
        (stat(path_.c_str(), &file) == 0 && !S_ISREG(file.st_mode))) {
      return true;
    }
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) return true;
    // A file system that has no locks fails in another way.
    const bool held =
        flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    fstat(descriptor_, &file);
    const std::int64_t written =
        file.st_mtim.tv_sec * 1'000'000'000 + file.st_mtim.tv_nsec;
    const bool replaced = file.st_nlink == 0;
    if (!held && !replaced && (file.st_size == 0 || written <= Since())) {
      return true;
    }
    close(descriptor_);
    descriptor_ = -1;
    return false;
  }

  std::string path_;
  const pid_t claimant_ = getpid();
  int descriptor_ = -1;
  bool renamed_ = false;
};

}  // namespace cucache::detail
