#include "trace/read/csv_reader.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "cucache/error.h"
#include "trace/read/plain_digits.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::string_view kSeparators = ",;\t|";
constexpr std::string_view kDigits = "0123456789";
constexpr int kMaxTitleRows = 20;
constexpr std::size_t kMaxEmptyRows =
    2'000'000;  // More than a spreadsheet has.
constexpr std::size_t kMaxComments = 20;
constexpr std::size_t kMaxCommentBytes = 1000;
constexpr std::size_t kNowhere = std::string_view::npos;

bool IsNewline(char c) { return c == '\n' || c == '\r'; }

std::string_view TrimmedSlowly(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  while (!text.empty()) {
    if (text.front() == ' ' || text.front() == '\t') {
      text.remove_prefix(1);
    } else if (text.back() == ' ' || text.back() == '\t') {
      text.remove_suffix(1);
    } else if (text.starts_with(kNoBreakSpace)) {
      text.remove_prefix(2);
    } else if (text.ends_with(kNoBreakSpace)) {
      text.remove_suffix(2);
    } else {
      break;
    }
  }
  return text;
}

inline std::string_view Trimmed(std::string_view text) {
  const auto visible = [](signed char c) { return c > ' '; };
  const bool bare =
      text.empty() || (visible(text.front()) && visible(text.back()));
  return bare ? text : TrimmedSlowly(text);
}

}  // namespace

CsvReader::CsvReader(Input& input, Names landmarks) : input_(input) {
  std::string first_row;
  std::uint64_t first_line = 0;
  for (int titles = 0; titles < kMaxTitleRows && ReadRow();) {
    if (IsComment() && line_ <= kMaxEmptyRows) {
      std::string_view text = Cell(0).substr(1, kMaxCommentBytes);
      text = Trimmed(text.substr(0, text.find_last_not_of(",;\t\"") + 1));
      if (comments_.size() < kMaxComments) comments_.emplace_back(text);
      continue;
    }
    if (ChooseSeparator(landmarks)) {
      for (int i = 0; i < static_cast<int>(cells()); ++i) {
        header_.emplace_back(Cell(i));
      }
      return;
    }
    if (titles++ == 0) {
      first_row = Quoted(row_);
      first_line = line_;
    }
  }
  if (first_line == 0) input_.Fail("the file has no header and no rows");
  line_ = first_line;
  Fail("expected a header with the column " + Quoted(*landmarks.begin()) +
       ", but found " + first_row);
}

// Splits the row at whichever separator gives the most cells with a landmark
// among them. False if none does.
bool CsvReader::ChooseSeparator(Names landmarks) {
  char best = ',';
  std::size_t most = 0;
  for (const char separator : kSeparators) {
    separator_ = separator;
    Split(row_, /*last=*/true);
    if (cells() > most && HasAny(landmarks)) {
      best = separator;
      most = cells();
    }
  }
  separator_ = best;
  Split(row_, /*last=*/true);
  return most != 0;
}

bool CsvReader::HasAny(Names names) const {
  for (const std::string_view cell : cells_) {
    for (const std::string_view name : names) {
      if (EqualsFolded(Trimmed(cell), name)) return true;
    }
  }
  return false;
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
  for (std::size_t skipped = 0; ReadRow(); ++skipped) {
    if (skipped > kMaxEmptyRows) {
      Fail("over " + Counted(kMaxEmptyRows, "consecutive row") +
           " hold no data");
    }
    const bool blank = std::all_of(cells_.begin(), cells_.end(), [](auto cell) {
      return Trimmed(cell).empty();
    });
    // Files that were joined repeat their header.
    const bool header = std::equal(cells_.begin(), cells_.end(),
                                   header_.begin(), header_.end());
    if (!blank && !header && !IsComment()) return true;
  }
  return false;
}

void CsvReader::CheckRow() const {
  if (ending_ == Ending::kOpenQuote) Fail("a quote is never closed");
  for (std::size_t i = header_.size(); i < cells(); ++i) {
    if (!Trimmed(cells_[i]).empty()) {
      Fail("the row has " + Counted(cells(), "cell") + ", but the header has " +
           Grouped(header_.size()));
    }
  }
}

bool CsvReader::IsComment() const {
  if (!Cell(0).starts_with('#')) return false;
  // A spreadsheet quotes a comment, but so does a program whose first column
  // holds "#1". Only the second puts numbers beside it.
  return header_.empty() ||
         std::none_of(cells_.begin() + 1, cells_.end(), [](auto cell) {
           return !cell.empty() && cell.find_first_not_of(kDigits) == kNowhere;
         });
}

bool CsvReader::SkipBlankLines() {
  do {
    const std::string_view text = input_.window();
    std::size_t i = 0;
    for (; i < text.size() && IsNewline(text[i]); ++i) {
      next_line_ += text[i] == '\r' || !after_carriage_return_;
      after_carriage_return_ = text[i] == '\r';
    }
    input_.Consume(i);
    if (i < text.size()) return true;
  } while (input_.Extend());
  return false;
}

bool CsvReader::ReadRow() {
  if (!SkipBlankLines()) return false;
  after_carriage_return_ = false;
  line_ = next_line_;
  std::optional<std::size_t> length = Split(input_.window(), /*last=*/false);
  while (!length) {
    if (input_.window().size() > kMaxLineBytes) {
      Fail(ending_ == Ending::kOpenQuote
               ? "a quote is not closed within " + FormatBytes(kMaxLineBytes)
               : "the line is over the limit of " + FormatBytes(kMaxLineBytes));
    }
    const bool last = !input_.Extend();
    length = Split(input_.window(), last);
  }
  row_ = input_.window().substr(0, *length);
  input_.Consume(*length);
  next_line_ += quoted_newlines_;
  return true;
}

// Splits the row that starts `text` and returns its length, or nothing if more
// of the file is needed to tell.
std::optional<std::size_t> CsvReader::Split(std::string_view text, bool last) {
  cells_.clear();
  unescaped_.clear();
  // Cells point into it, so it must not move.
  if (unescaped_.capacity() < text.size()) unescaped_.reserve(text.size());
  quoted_newlines_ = 0;
  ending_ = Ending::kEndOfFile;
  const char* const end = text.data() + text.size();
  const char* at = text.data();
  const char separator = separator_;
  if (const auto length = SplitPlain(text)) return length;
  while (true) {
    while (at != end && *at == ' ') ++at;
    const char* start = at;
    const bool quoted = at != end && *at == '"';
    if (quoted) at = ScanQuoted(at + 1, end);
    if (cells_.empty() && at != end && *at == '#') {
      at = std::find_if(at, end, IsNewline);
    }
    const char* const rest = at;
    while (at != end && *at != separator && !IsNewline(*at)) ++at;
    if (!quoted) {
      cells_.emplace_back(start, at - start);
    } else if (!header_.empty() && !cells_[0].starts_with('#') &&
               !Trimmed(std::string_view(rest, at - rest)).empty()) {
      Fail("text follows a closing quote; write a quote inside quotes twice");
    }
    if (at == end || *at != separator) break;
    if (cells() > kMaxColumns) {
      Fail("the row has over " + Counted(kMaxColumns, "cell"));
    }
    ++at;
  }
  if (at != end) ending_ = Ending::kNewline;
  if (at == end && !last) return std::nullopt;
  return at - text.data();
}

// The fast way, for a whole row with no quote, space or comment in it.
std::optional<std::size_t> CsvReader::SplitPlain(std::string_view text) {
  const char separator = separator_;
  const char* start = text.data();
  for (const char& c : text.substr(0, kMaxColumns)) {
    if (c > '#' && c != separator) continue;
    if (c != separator && !IsNewline(c)) break;
    cells_.emplace_back(start, &c - start);
    start = &c + 1;
    if (c != separator) {
      ending_ = Ending::kNewline;
      return &c - text.data();
    }
  }
  cells_.clear();
  return std::nullopt;
}

// Adds the quoted cell whose text begins at `start`, and returns what follows.
const char* CsvReader::ScanQuoted(const char* start, const char* end) {
  const std::size_t offset = unescaped_.size();
  const char* quote = std::find(start, end, '"');
  std::string_view cell(start, quote - start);
  if (end - quote >= 2 && quote[1] == '"') {
    unescaped_ += cell;
    while (end - quote >= 2 && quote[1] == '"') {
      start = quote + 1;
      quote = std::find(start + 1, end, '"');
      unescaped_.append(start, quote - start);
    }
    cell = unescaped_;
    cell.remove_prefix(offset);
  }
  cells_.push_back(cell);
  quoted_newlines_ += std::count(cell.begin(), cell.end(), '\n');
  if (quote != end) return quote + 1;
  ending_ = Ending::kOpenQuote;
  return end;
}

std::string_view CsvReader::Cell(int column) const {
  const auto index = static_cast<std::size_t>(column);
  return index < cells() ? Trimmed(cells_[index]) : std::string_view();
}

std::string_view CsvReader::Text(int column) const {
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
  // Nearly every cell is plain digits, and nineteen cannot overflow.
  std::uint64_t value = 0;
  bool plain = !cell.empty() && cell.size() <= 19;
  for (const char c : cell) {
    plain &= c >= '0' && c <= '9';
    value = value * 10 + (c - '0');
  }
  if (plain) return value;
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

void CsvReader::Fail(std::string_view cause) const {
  throw InvalidArgument(input_.name() + ":" + std::to_string(line_) + ": " +
                        std::string(cause));
}

void CsvReader::FailCell(int column, std::string_view complaint) const {
  const std::string name = Printable(header_.at(column));
  if (Cell(column).empty()) Fail(name + " is missing");
  Fail(name + " is " + Quoted(Cell(column)) + ", " + std::string(complaint));
}

}  // namespace cucache::trace
