#include "trace/read/csv_splitter.h"

#include <algorithm>

#include "cucache/error.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

bool IsNewline(char c) { return c == '\n' || c == '\r'; }

}  // namespace

bool CsvSplitter::NextRow() {
  if (!unescaped_.empty()) line_ += std::ranges::count(row_, '\n');
  input_.Consume(row_.size());
  row_ = {};
  for (char last = 0; !input_.window().empty() || input_.Extend();) {
    const char c = input_.window().front();
    if (!IsNewline(c)) return true;
    line_ += c == '\r' || last != '\r';
    last = c;
    input_.Consume(1);
  }
  return false;
}

void CsvSplitter::Split(char separator, bool one_line) {
  for (bool more = true;; more = input_.Extend()) {
    const std::string_view window = input_.window();
    const std::size_t length =
        one_line ? std::ranges::find_if(window, IsNewline) - window.begin()
                 : window.size();
    if (TrySplit(window.substr(0, length), separator) ||
        length < window.size()) {
      ending_ = Ending::kNewline;
      return;
    }
    if (!more) return;
    if (window.size() > kMaxLineBytes) {
      Fail((ending_ == Ending::kOpenQuote ? "a quote is not closed within "
                                          : "the line is over the limit of ") +
           FormatBytes(kMaxLineBytes));
    }
  }
}

// Returns whether a newline ends the row before `text` does.
bool CsvSplitter::TrySplit(std::string_view text, char separator) {
  cells_.clear();
  unescaped_.clear();
  // Cells point into it, so it must not move.
  if (unescaped_.capacity() <= text.size()) unescaped_.reserve(2 * text.size());
  stray_text_ = false;
  ending_ = Ending::kEndOfFile;
  const char* const end = text.data() + text.size();
  const char* at = text.data();
  for (;; ++at) {
    while (at != end && *at == ' ') ++at;
    const bool quoted = at != end && *at == '"';
    if (quoted) at = TakeQuoted(at + 1, end);
    const char* const start = at;
    while (at != end && *at != separator && !IsNewline(*at)) ++at;
    const std::string_view rest(start, at - start);
    if (quoted) {
      stray_text_ |= rest.find_first_not_of(" \t") != std::string_view::npos;
    } else {
      cells_.push_back(rest);
    }
    if (at == end || *at != separator) break;
    if (cells() > kMaxColumns) {
      Fail("the row has over " + Counted(kMaxColumns, "cell"));
    }
  }
  row_ = text.substr(0, at - text.data());
  return at != end;
}

// Adds the cell whose text begins at `start`, and returns what follows it.
const char* CsvSplitter::TakeQuoted(const char* start, const char* end) {
  const std::size_t offset = unescaped_.size();
  const char* quote = std::find(start, end, '"');
  unescaped_.append(start, quote);
  while (end - quote >= 2 && quote[1] == '"') {
    start = quote + 1;
    quote = std::find(start + 1, end, '"');
    unescaped_.append(start, quote);
  }
  cells_.push_back(std::string_view{unescaped_}.substr(offset));
  if (quote != end) return quote + 1;
  ending_ = Ending::kOpenQuote;
  return end;
}

void CsvSplitter::Fail(std::string_view cause) const {
  throw InvalidArgument(input_.name() + ":" + std::to_string(line_) + ": " +
                        std::string(cause));
}

}  // namespace cucache::trace
