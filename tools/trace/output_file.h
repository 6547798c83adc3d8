#pragma once

#include <string>
#include <string_view>

struct gzFile_s;

namespace cucache::trace {

// A file that appears whole, at Commit, or not at all. A name that ends in .gz
// is gzipped. "-" (standard output), pipes and devices are written directly.
// Every failure is an InvalidArgument that starts with the file's name.
class OutputFile {
 public:
  // Refuses a `path` that is `input` by any name. Construct it before long
  // work, so that a bad path fails first.
  OutputFile(const std::string& path, const std::string& input);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& name() const { return name_; }
  void Write(std::string_view text);
  void Commit();

 private:
  void OpenDraft(const std::string& path);
  void Discard();
  [[noreturn]] void FailWithErrno();

  std::string name_;
  std::string target_;  // With links followed; empty when writing directly.
  std::string draft_;
  bool draft_has_name_ = false;
  int fd_ = -1;
  gzFile_s* stream_ = nullptr;
};

}  // namespace cucache::trace
