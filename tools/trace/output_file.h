#pragma once

#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace cucache::detail {
class DraftFile;
}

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
  void Attach(int fd);
  gzFile_s* Stream();
  void Check(bool succeeded) const;  // Or fails with errno's cause.
  template <typename Step>
  void Checked(Step step) const;  // Likewise, for a std::system_error.

  const std::string name_;
  const char* const mode_;                    // zlib's.
  std::unique_ptr<detail::DraftFile> draft_;  // Null for standard output.
  gzFile_s* stream_ = nullptr;
};

}  // namespace cucache::trace
