#include "trace/read/csv_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "trace/read/plain_digits.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr int kMaxTitleRows = 20;
// More than a spreadsheet has.
constexpr std::size_t kMaxEmptyRows = 2'000'000;
constexpr std::size_t kMaxComments = 20;
constexpr std::size_t kMaxCommentBytes = 1000;
constexpr std::size_t kNowhere = std::string_view::npos;

std::string_view Trimmed(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  // Left on a column's name, one would silently make that column unknown.
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  while (text.starts_with(kNoBreakSpace)) text.remove_prefix(2);
  while (text.ends_with(kNoBreakSpace)) text.remove_suffix(2);
  return text;
}

}  // namespace

CsvReader::CsvReader(Input& input, Names landmarks) : CsvSplitter(input) {
  std::string first_row;
  std::uint64_t first_line = 0;
  for (int titles = 0; titles < kMaxTitleRows && NextRow();) {
    if (StartsWithHash() && line_ <= kMaxEmptyRows) {
      Split('\n', /*one_line=*/true);
      std::string_view text = Cell(0).substr(1, kMaxCommentBytes);
      text = Trimmed(text.substr(0, text.find_last_not_of(",;\t\"") + 1));
      if (comments_.size() < kMaxComments) comments_.emplace_back(text);
    } else if (TakeHeader(landmarks)) {
      return;
    } else if (titles++ == 0) {
      first_row = Quoted(row_);
      first_line = line_;
    }
  }
  if (first_line == 0) input_.Fail("the file has no header and no rows");
  line_ = first_line;
  Fail("expected a header with the column " + Quoted(*landmarks.begin()) +
       ", but found " + first_row);
}

// The separator is whichever gives the most cells with a landmark among them.
bool CsvReader::TakeHeader(Names landmarks) {
  const auto is_landmark = [&](std::string_view cell) {
    return std::ranges::any_of(landmarks, [&](std::string_view name) {
      return EqualsFolded(Trimmed(cell), name);
    });
  };
  for (const char separator : {'\t', ';', ','}) {
    Split(separator, /*one_line=*/false);
    if (cells() < header_.size() || std::ranges::none_of(cells_, is_landmark)) {
      continue;
    }
    separator_ = separator;
    header_.resize(cells());
    std::ranges::transform(cells_, header_.begin(), Trimmed);
  }
  Split(separator_, /*one_line=*/false);
  return !header_.empty();
}

int CsvReader::Find(Names names) const {
  for (const std::string_view name : names) {
    const auto matches = [&](const std::string& column) {
      return EqualsFolded(column, name);
    };
    const auto found = std::find_if(header_.begin(), header_.end(), matches);
    if (found == header_.end()) continue;
    if (std::any_of(found + 1, header_.end(), matches)) {
      Fail("the header has two columns named " + Quoted(name));
    }
    return static_cast<int>(found - header_.begin());
  }
  return kAbsent;
}

int CsvReader::Require(Names names) const {
  const int column = Find(names);
  if (column == kAbsent) {
    Fail("the header has no column " + Quoted(*names.begin()));
  }
  return column;
}

bool CsvReader::Next() {
  if (!NextEvenIfCut()) return false;
  CheckRow();
  return true;
}

bool CsvReader::NextEvenIfCut() {
  for (std::size_t skipped = 0; NextRow(); ++skipped) {
    if (skipped > kMaxEmptyRows) {
      Fail("over " + Counted(kMaxEmptyRows, "consecutive row") +
           " hold no data");
    }
    if (IsComment()) continue;
    Split(separator_, /*one_line=*/false);
    const auto blank = [](auto cell) { return Trimmed(cell).empty(); };
    if (stray_text_ || !std::ranges::all_of(cells_, blank)) return true;
  }
  return false;
}

void CsvReader::CheckRow() const {
  if (ending() == Ending::kOpenQuote) Fail("a quote is never closed");
  if (stray_text_) {
    Fail("text follows a closing quote; write a quote inside quotes twice");
  }
  for (std::size_t i = header_.size(); i < cells(); ++i) {
    if (!Trimmed(cells_[i]).empty()) {
      Fail("the row has " + Counted(cells(), "cell") + ", but the header has " +
           Grouped(header_.size()));
    }
  }
}

// A spreadsheet may have put the comment in quotes.
bool CsvReader::StartsWithHash() {
  const char first = input_.window().front();
  if (first != '#' && first != '"' && first != ' ') return false;
  Split(separator_, /*one_line=*/true);
  return Cell(0).starts_with('#');
}

bool CsvReader::IsComment() {
  if (!StartsWithHash()) return false;
  const bool quoted = Trimmed(row_).starts_with('"');
  if (quoted) Split(separator_, /*one_line=*/false);
  // The # may have taken the number's own place, and then any other will do.
  const auto number = [](std::string_view cell) {
    return Trimmed(cell).find_first_of("0123456789+-") == 0;
  };
  if (number_column_ == 0
          ? std::ranges::none_of(cells_, number) && !number(Cell(0).substr(1))
          : !number(Cell(number_column_))) {
    return true;
  }
  // Quotes around such a text are how a writer says that it is no comment.
  if (!(quoted && first_is_text_) && doubtful_rows_++ == 0) {
    first_doubtful_line_ = line_;
  }
  return !first_is_text_;
}

void CsvReader::TellRowsBy(int column, bool first_is_text) {
  number_column_ = column;
  first_is_text_ = first_is_text;
}

std::optional<std::string> CsvReader::warning() const {
  if (doubtful_rows_ == 0) return std::nullopt;
  return fmt::format(
      "line {} starts with # but has the cells of a row, and is {} ({} in "
      "all)",
      first_doubtful_line_,
      first_is_text_ ? "read as one; delete it to leave it out"
                     : "left out as a comment",
      Counted(doubtful_rows_, "such line"));
}

std::string_view CsvReader::Cell(int column) const {
  const auto index = static_cast<std::size_t>(column);
  return index < cells() ? Trimmed(cells_[index]) : std::string_view();
}

std::string_view CsvReader::Text(int column) const {
  const std::string_view text = TextAfterApostrophe(column);
  if (text.find('\'') == std::string_view::npos) return text;
  text_.clear();
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || text[i] != '\'' ||
        !detail::NeedsInnerApostrophe(text[i - 1], text.substr(i + 1))) {
      text_ += text[i];
    }
  }
  return text_;
}

std::string_view CsvReader::TextAfterApostrophe(int column) const {
  const auto index = static_cast<std::size_t>(column);
  if (index >= cells()) return {};
  const std::string_view text = cells_[index];
  const bool guarded =
      text.starts_with('\'') && NeedsApostrophe(text.substr(1));
  return text.substr(guarded ? 1 : 0);
}

std::uint64_t CsvReader::Unsigned(int column,
                                  std::optional<std::uint64_t> fallback) const {
  const std::string_view cell = Cell(column);
  if (cell.empty() && fallback) return *fallback;
  if (cell.starts_with('-')) FailCell(column, "but cannot be negative");
  return Magnitude(column, cell);
}

std::int64_t CsvReader::Signed(int column) const {
  const bool negative = Cell(column).starts_with('-');
  const std::uint64_t value =
      Magnitude(column, Cell(column).substr(negative ? 1 : 0));
  if (value > std::numeric_limits<std::int64_t>::max()) {
    FailCell(column, "which is too large");
  }
  return static_cast<std::int64_t>(value) * (negative ? -1 : 1);
}

std::uint64_t CsvReader::Magnitude(int column, std::string_view digits) const {
  std::uint64_t value = 0;
  const auto parse = [&](std::string_view text, int base) {
    const char* end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data(), end, value, base);
    if (error == std::errc::result_out_of_range) {
      FailCell(column, "which is too large");
    }
    return error == std::errc() && rest == end;
  };
  if (parse(digits, 10) ||
      (EqualsFolded(digits.substr(0, 2), "0x") &&
       parse(digits.substr(2), 16)) ||
      parse(PlainDigits(digits, separator_ != ','), 10)) {
    return value;
  }
  if (digits.find("E+") != kNowhere || digits.find("e+") != kNowhere) {
    FailCell(column, "which may have lost digits; save it as plain digits");
  }
  FailCell(column, "but must be a whole number, as 4096 or 0x1000");
}

void CsvReader::FailCell(int column, std::string_view complaint) const {
  const std::string name = Printable(header_.at(column));
  if (Cell(column).empty()) Fail(name + " is missing");
  Fail(name + " is " + Quoted(Cell(column)) + ", " + std::string(complaint));
}

}  // namespace cucache::trace
