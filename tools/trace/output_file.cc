#include "trace/output_file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/draft_file.h"
#include "cucache/error.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

bool Stat(const std::string& path, int standard_fd, struct stat* status) {
  return (path == "-" ? fstat(standard_fd, status)
                      : stat(path.c_str(), status)) == 0;
}

}  // namespace

template <typename Step>
void OutputFile::Checked(Step step) const {
  try {
    step();
  } catch (const std::system_error& error) {
    errno = error.code().value();
    Check(false);
  }
}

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
  } else {
    Checked([&] { draft_ = std::make_unique<detail::DraftFile>(path); });
  }
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) gzclose(stream_);
}

void OutputFile::Attach(int fd) {
  Check(fd >= 0);
  stream_ = gzdopen(fd, mode_);
  Check(stream_ != nullptr);
}

gzFile_s* OutputFile::Stream() {
  if (stream_ == nullptr) Checked([&] { Attach(dup(draft_->descriptor())); });
  return stream_;
}

void OutputFile::Write(std::string_view text) {
  Check(gzfwrite(text.data(), 1, text.size(), Stream()) == text.size());
}

void OutputFile::Commit() {
  const int closed = gzclose(Stream());
  stream_ = nullptr;
  Check(closed == Z_OK);
  if (draft_ != nullptr) Checked([&] { draft_->Commit(); });
}

void OutputFile::Check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = std::strerror(errno);
  throw InvalidArgument(name_ + ": cannot write it: " + cause);
}

}  // namespace cucache::trace
