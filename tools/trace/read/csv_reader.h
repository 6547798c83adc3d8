#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/read/input.h"

namespace cucache::trace {

// A table with a header, as programs, people and spreadsheets write one: any of
// comma, semicolon, tab and bar between cells, any line ending, quotes, blank
// rows, # comments, and a title above the header.
//
//   Input input(path);
//   CsvReader table(input, {"size"});
//   const int size = table.Require({"size"});
//   while (table.Next()) total += table.Unsigned(size);
//
// Every failure is an InvalidArgument that reads "FILE:LINE: cause".
class CsvReader {
 public:
  using Names = std::initializer_list<std::string_view>;  // In lower case.
  static constexpr int kAbsent = -1;
  static constexpr std::size_t kMaxLineBytes = std::size_t{16} << 20;
  static constexpr std::size_t kMaxColumns = 16384;

  // How the current row ends. Only the last can lack a newline.
  enum class Ending { kNewline, kEndOfFile, kOpenQuote };

  // Reads up to the header: the first row with one of `landmarks` in it.
  CsvReader(Input& input, Names landmarks);

  // The names as they were written, and the first comments above them, less #.
  const std::vector<std::string>& header() const { return header_; }
  const std::vector<std::string>& comments() const { return comments_; }
  // The column with the first of these names that is present, or kAbsent.
  int Find(Names names) const;
  int Require(Names names) const;

  // Moves to the next row of data, if there is one.
  bool Next();
  // The same, but a last row that ends inside quotes is left to the caller.
  bool NextEvenIfCut();
  // Refuses the row as Next would.
  void CheckRow() const;

  std::uint64_t line() const { return line_; }
  Ending ending() const { return ending_; }
  std::size_t cells() const { return cells_.size(); }

  // Without surrounding spaces, and valid until the next row. Empty for kAbsent
  // and past the end of a short row.
  std::string_view Cell(int column) const;
  // Keeps spaces inside quotes, and drops the apostrophe that CsvText adds.
  std::string_view Text(int column) const;
  // Whole numbers: "4096", "0x1000", "4096.0" or "4,096". An empty cell is an
  // error unless there is a `fallback`.
  std::uint64_t Unsigned(int column,
                         std::optional<std::uint64_t> fallback = {}) const;
  std::int64_t Signed(int column) const;

  [[noreturn]] void Fail(std::string_view cause) const;
  // Fails with "<column> is '<cell>', <complaint>".
  [[noreturn]] void FailCell(int column, std::string_view complaint) const;

 private:
  bool ReadRow();
  bool SkipBlankLines();
  std::optional<std::size_t> Split(std::string_view text, bool last);
  std::optional<std::size_t> SplitPlain(std::string_view text);
  const char* ScanQuoted(const char* start, const char* end);
  bool IsComment() const;
  bool ChooseSeparator(Names landmarks);
  bool HasAny(Names names) const;
  std::uint64_t Magnitude(int column, std::string_view digits) const;

  Input& input_;
  char separator_ = ',';
  bool after_carriage_return_ = false;
  std::vector<std::string> header_;
  std::vector<std::string> comments_;

  // The current row. Its cells point into the input's window or `unescaped_`.
  std::string_view row_;
  std::vector<std::string_view> cells_;
  std::string unescaped_;
  std::uint64_t line_ = 1;
  std::uint64_t quoted_newlines_ = 0;
  std::uint64_t next_line_ = 1;
  Ending ending_ = Ending::kNewline;
};

}  // namespace cucache::trace
