#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/read/csv_splitter.h"

namespace cucache::trace {

// A table with a header, as programs, people and spreadsheets write one: with
// commas, semicolons or tabs, blank rows, # comments and a title.
//
//   Input input(path);
//   CsvReader table(input, {"size"});
//   const int size = table.Require({"size"});
//   while (table.Next()) total += table.Unsigned(size);
//
// Every failure is an InvalidArgument that reads "FILE:LINE: cause".
class CsvReader : public CsvSplitter {
 public:
  using Names = std::initializer_list<std::string_view>;  // In lower case.
  static constexpr int kAbsent = -1;

  // Reads up to the header: the first row with one of `landmarks` in it.
  CsvReader(Input& input, Names landmarks);

  // The names as they were written, and the first comments above them, less #.
  const std::vector<std::string>& header() const { return header_; }
  const std::vector<std::string>& comments() const { return comments_; }
  // The column with the first of these names that is present, or kAbsent.
  int Find(Names names) const;
  int Require(Names names) const;

  // A line that starts with # is a comment, unless it has a number in
  // `column`, as rows do. Then it is a row if the first column may hold any
  // text, and a row that was commented out if not. Either way warning() tells
  // the user.
  void TellRowsBy(int column, bool first_is_text);
  std::optional<std::string> warning() const;

  // Moves to the next row of data, if there is one.
  bool Next();
  // The same, but a last row that ends inside quotes is left to the caller.
  bool NextEvenIfCut();
  // Refuses the row as Next would.
  void CheckRow() const;

  // Without surrounding spaces, and valid until the next row. Empty for kAbsent
  // and past the end of a short row.
  std::string_view Cell(int column) const;
  // Keeps spaces inside quotes, and drops the apostrophes that CsvText adds. It
  // is valid until the next call.
  std::string_view Text(int column) const;
  // The same for a file whose writer added one only at the start of a cell.
  std::string_view TextAfterApostrophe(int column) const;
  // Whole numbers: "4096", "0x1000", "4096.0" or "4,096". An empty cell is an
  // error unless there is a `fallback`.
  std::uint64_t Unsigned(int column,
                         std::optional<std::uint64_t> fallback = {}) const;
  std::int64_t Signed(int column) const;

  // Fails with "<column> is '<cell>', <complaint>".
  [[noreturn]] void FailCell(int column, std::string_view complaint) const;

 private:
  bool StartsWithHash();
  bool IsComment();
  bool TakeHeader(Names landmarks);
  std::uint64_t Magnitude(int column, std::string_view digits) const;

  char separator_ = ',';
  mutable std::string text_;  // Behind Text.
  std::vector<std::string> header_;
  std::vector<std::string> comments_;

  int number_column_ = kAbsent;
  bool first_is_text_ = false;
  std::uint64_t doubtful_rows_ = 0;
  std::uint64_t first_doubtful_line_ = 0;
};

}  // namespace cucache::trace
