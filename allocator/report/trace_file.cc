#include "report/trace_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/draft_file.h"
#include "base/messages.h"

namespace cucache::detail {
namespace {

class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = saved_; }

 private:
  const int saved_ = errno;
};

}  // namespace

TraceFile::TraceFile(const std::string& path) : claim_(ExpandPath(path)) {
  const KeptErrno kept;
  if (claim_.renamed()) {
    Warn("another process has the trace's name, so this one records to " +
         Quote(claim_.path()));
  }
  if (!mapping_) {
    descriptor_ = open(claim_.path().c_str(),
                       O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0 || (mapping_ && ftruncate(descriptor_, 0) != 0)) {
    Abandon(errno);
  }
}

TraceFile::~TraceFile() {
  Finish();
  if (descriptor_ != claim_.descriptor()) close(descriptor_);
}

void TraceFile::Append(std::string_view head, std::string_view tail) noexcept {
  const std::size_t bytes = head.size() + tail.size();
  if (made_.inherited()) return;
  if (length_ < written_ + bytes && !MakeRoom(bytes)) [[unlikely]] {
    Write(head);
    return Write(tail);
  }
  // Another thread may end the process at any moment. Until the row is whole,
  // it is a comment.
  char* row = window_ + (written_ - window_start_);
  row[0] = '#';
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(row + 1, head.data() + 1, head.size() - 1);
  std::memcpy(row + head.size(), tail.data(), tail.size());
  std::atomic_signal_fence(std::memory_order_seq_cst);
  row[0] = head[0];
  written_ += bytes;
}

// The empty lines are really written, so that a full disk is an error here, and
// not a SIGBUS later.
[[gnu::noinline]] bool TraceFile::MakeRoom(std::size_t bytes) {
  if (!mapping_) return false;
  constexpr std::size_t kLeastStep = 4 << 10;
  constexpr std::size_t kMostStep = 256 << 10;
  const KeptErrno kept;
  const std::size_t more = bytes + std::clamp(written_, kLeastStep, kMostStep);
  int error = ENOMEM;
  try {
    error = WriteWithoutSignals(descriptor_, std::string(more, '\n'));
  } catch (const std::bad_alloc&) {
    // The rows can still be written one by one.
  }
  Unmap();
  length_ += more;
  window_start_ = written_ - written_ % static_cast<std::size_t>(getpagesize());
  void* window =
      error != 0
          ? MAP_FAILED
          : mmap(nullptr, length_ - window_start_, PROT_READ | PROT_WRITE,
                 MAP_SHARED, descriptor_, static_cast<off_t>(window_start_));
  if (window == MAP_FAILED) {
    Finish();
    return false;
  }
  window_ = static_cast<char*>(window);
  return true;
}

void TraceFile::Unmap() {
  if (window_ != nullptr) munmap(window_, length_ - window_start_);
  window_ = nullptr;
}

void TraceFile::Finish() noexcept {
  if (!mapping_ || made_.inherited()) return;
  const KeptErrno kept;
  Unmap();
  mapping_ = false;
  length_ = 0;
  const auto end = static_cast<off_t>(written_);
  if (ftruncate(descriptor_, end) != 0 ||
      lseek(descriptor_, end, SEEK_SET) < 0) {
    Abandon(errno);
  }
}

[[gnu::noinline]] void TraceFile::Write(std::string_view text) {
  if (failed_) return;
  const KeptErrno kept;
  if (const int error = WriteWithoutSignals(descriptor_, text)) Abandon(error);
}

void TraceFile::Abandon(int error) noexcept try {
  if (std::exchange(failed_, true)) return;
  Unmap();
  mapping_ = false;
  length_ = 0;
  Warn("cannot write the trace to " + Quote(claim_.path()) + ": " +
       std::generic_category().message(error));
} catch (const std::bad_alloc&) {
  return;  // The trace lacks its last row, which tells its reader.
}

}  // namespace cucache::detail
