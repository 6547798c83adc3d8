#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/read/input.h"

namespace cucache::trace {

// Cuts a file into rows, and rows into cells, as RFC 4180 does but with any
// separator and line ending.
//
// Neither of Debian's two parsers can keep what docs/traces.md promises.
// fast-cpp-csv-parser fixes its separator at compile time, and reads no newline
// in a cell. libcsv knows neither line numbers nor comments, in which a quote
// need not be closed.
class CsvSplitter {
 public:
  static constexpr std::size_t kMaxLineBytes = std::size_t{16} << 20;
  static constexpr std::size_t kMaxColumns = 16384;

  // How the current row ends. Only the last can lack a newline.
  enum class Ending { kNewline, kEndOfFile, kOpenQuote };

  std::uint64_t line() const { return line_; }
  Ending ending() const { return ending_; }
  std::size_t cells() const { return cells_.size(); }
  // Throws InvalidArgument with "FILE:LINE: cause".
  [[noreturn]] void Fail(std::string_view cause) const;

 protected:
  explicit CsvSplitter(Input& input) : input_(input) {}

  // Moves to the next line that is not empty. False at the end of the file.
  bool NextRow();
  // Splits the row that starts there, and may be called again to split it in
  // another way. With `one_line`, a newline ends it even inside quotes.
  void Split(char separator, bool one_line);

  Input& input_;
  std::uint64_t line_ = 1;
  // These point into the input's window or `unescaped_`.
  std::string_view row_;
  std::vector<std::string_view> cells_;
  bool stray_text_ = false;  // Some follows a closing quote.

 private:
  bool TrySplit(std::string_view text, char separator);
  const char* TakeQuoted(const char* start, const char* end);

  std::string unescaped_;
  Ending ending_ = Ending::kNewline;
};

}  // namespace cucache::trace
