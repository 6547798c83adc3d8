// A file of rows, written from inside someone else's program.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/fork.h"
#include "report/claim.h"

namespace cucache::detail {

// A row is in the file once Append returns, however the process then ends. That
// costs no system call, because the end of the file is mapped: it is lengthened
// with empty lines, which rows then overwrite. A file that cannot be mapped,
// such as a pipe, gets a write for each row.
//
// No failure throws, raises a signal or changes errno. The first one is
// reported on stderr, and ends the writing. Not thread-safe.
class TraceFile {
 public:
  explicit TraceFile(const std::string& path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  // One row, in two parts. The first is not empty.
  void Append(std::string_view head, std::string_view tail = "") noexcept;
  // Cuts off the empty lines. Any later rows get a write each.
  void Finish() noexcept;
  // A trace may lack its end, but never its middle.
  void Abandon(int error) noexcept;

 private:
  bool MakeRoom(std::size_t bytes);
  void Unmap();
  void Write(std::string_view text);

  const FileClaim claim_;
  const ForkStamp made_;
  int descriptor_ = claim_.descriptor();
  bool mapping_ = descriptor_ >= 0;
  bool failed_ = false;
  std::size_t written_ = 0;  // In rows.
  std::size_t length_ = 0;   // With the empty lines.
  char* window_ = nullptr;   // From `window_start_` to `length_`.
  std::size_t window_start_ = 0;
};

}  // namespace cucache::detail
