// A file written from inside someone else's program.
#pragma once

#include <string>
#include <string_view>

namespace cucache::detail {

// No failure throws, raises a signal or changes errno. The first one is
// reported on stderr, and ends the writing.
class OutputFile {
 public:
  // `what` is for that message: "the trace".
  OutputFile(std::string path, const char* what);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  bool Write(std::string_view text);

 private:
  void Fail(int error);

  const std::string path_;
  const char* const what_;
  int descriptor_;
};

}  // namespace cucache::detail
