#include "trace/read/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

#include "cucache/error.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kChunk = std::size_t{256} << 10;
// Only runs of a few bytes pack this well: the same two events, over and over,
// reach about 500. It refuses such a file long before the limit on size would.
constexpr std::uint64_t kMaxExpansion = 600;

}  // namespace

void Input::Release::operator()(gzFile_s* file) const { gzclose(file); }

Input::Input(const std::string& path, std::uint64_t max_bytes)
    : name_(path == "-" ? "standard input" : Printable(path)),
      max_bytes_(max_bytes) {
  const int fd = path == "-" ? dup(STDIN_FILENO)
                             : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) Fail(std::string("cannot open it: ") + std::strerror(errno));
  file_.reset(gzdopen(fd, "rb"));
  if (!file_) {
    close(fd);
    throw std::bad_alloc();
  }
  gzbuffer(file_.get(), kChunk / 4);
  struct stat status {};
  if (fstat(fd, &status) == 0) {
    if (S_ISDIR(status.st_mode)) Fail("it is a folder, not a file");
    if (S_ISREG(status.st_mode)) file_bytes_ = status.st_size;
  }
  CheckSize(file_bytes_);
  if (!Extend()) Fail("the file is empty");
  if (window().starts_with("\xFF\xFE") || window().starts_with("\xFE\xFF")) {
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if (decoder == reinterpret_cast<iconv_t>(-1)) {
      Fail("this system cannot read UTF-16; save the file as UTF-8");
    }
    utf16_.reset(decoder);
    undecoded_ = window();
    end_ = 0;
    DecodeUtf16();
  }
  while (window().starts_with("\xEF\xBB\xBF")) Consume(3);
}

bool Input::Extend() {
  // Growing with the window keeps linear a parser that starts over after each
  // extension.
  const std::size_t wanted = std::clamp(end_ - begin_, kChunk, 256 * kChunk);
  if (utf16_ == nullptr) {
    MakeRoom(wanted);
    const std::size_t got = Read(buffer_.get() + end_, wanted);
    end_ += got;
    return got != 0;
  }
  const std::size_t kept = undecoded_.size();
  undecoded_.resize(kept + wanted);
  const std::size_t got = Read(&undecoded_[kept], wanted);
  undecoded_.resize(kept + got);
  DecodeUtf16();
  return got != 0;
}

std::string_view Input::ReadAll() {
  while (Extend()) {
  }
  std::memset(buffer_.get() + end_, 0, kPadding);
  return window();
}

void Input::MakeRoom(std::size_t bytes) {
  if (begin_ != 0 && !mark_) {
    std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  const std::size_t needed = end_ + bytes + kPadding;
  if (needed <= capacity_) return;
  char* old = buffer_.release();
  auto* grown = static_cast<char*>(std::realloc(old, needed + needed / 2));
  buffer_.reset(grown != nullptr ? grown : old);
  if (grown == nullptr) throw std::bad_alloc();
  capacity_ = needed + needed / 2;
}

std::size_t Input::Read(char* to, std::size_t bytes) {
  const int got = gzread(file_.get(), to, static_cast<unsigned>(bytes));
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) {
    Fail(std::string("cannot read it: ") + std::strerror(errno));
  }
  if (error == Z_BUF_ERROR) Fail("the gzip data is truncated");
  if (error != Z_OK || got < 0) Fail("the gzip data is corrupt");
  read_bytes_ += got;
  CheckSize(read_bytes_);
  const std::uint64_t packed = gzoffset(file_.get());  // Huge for a pipe.
  if (read_bytes_ > 64 * kChunk && read_bytes_ / kMaxExpansion > packed) {
    Fail("its unpacked size is over the limit of " + Grouped(kMaxExpansion) +
         " times its packed size");
  }
  return got;
}

void Input::DecodeUtf16() {
  MakeRoom(undecoded_.size() / 2 * 3);
  char* in = undecoded_.data();
  char* out = buffer_.get() + end_;
  std::size_t left = undecoded_.size();
  std::size_t room = capacity_ - end_;
  // A character that the end of the chunk has cut in two waits for the next.
  if (iconv(utf16_.get(), &in, &left, &out, &room) == SIZE_MAX &&
      errno == EILSEQ) {
    Fail("it is marked as UTF-16, but is not at byte " +
         Grouped(read_bytes_ - left));
  }
  undecoded_.erase(0, undecoded_.size() - left);
  end_ = out - buffer_.get();
}

void Input::CheckSize(std::uint64_t bytes) const {
  if (bytes > max_bytes_) {
    Fail("its unpacked size is over the limit of " + FormatBytes(max_bytes_));
  }
}

double Input::progress() const {
  if (file_bytes_ == 0) return 0;
  return static_cast<double>(gzoffset(file_.get())) /
         static_cast<double>(file_bytes_);
}

void Input::Fail(std::string_view cause) const {
  throw InvalidArgument(name_ + ": " + std::string(cause));
}

}  // namespace cucache::trace
