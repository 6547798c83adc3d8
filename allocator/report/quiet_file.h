// A file written from inside someone else's program.
#pragma once

#include <string>
#include <string_view>

namespace cucache::detail {

// No failure throws, raises a signal or changes errno. The first one is
// reported on stderr, and ends the writing.
class QuietFile {
 public:
  // `what` is for that message: "the trace".
  QuietFile(std::string path, const char* what);
  QuietFile(const QuietFile&) = delete;
  QuietFile& operator=(const QuietFile&) = delete;
  ~QuietFile();

  bool Write(std::string_view text);

 private:
  void Fail(int error);

  const std::string path_;
  const char* const what_;
  int descriptor_;
};

}  // namespace cucache::detail
