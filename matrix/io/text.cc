// " [ 1 2 ]" is a vector. A matrix's rows end with a new line or a semicolon.
// Nothing here depends on the locale.
#include <charconv>
#include <cmath>

#include "io/kaldi_format.h"

namespace cucache::detail {
namespace {

constexpr int kEnd = std::istream::traits_type::eof();

bool IsBlank(int c) { return c == ' ' || c == '\t' || c == '\v' || c == '\f'; }
bool EndsRow(int c) { return c == '\n' || c == '\r' || c == ';' || c == ']'; }

template <class Real>
class TextReader {
 public:
  TextReader(std::istream& in, Object object) : in_(in), object_(object) {}

  HostMatrix<Real> Read() {
    Open();
    for (int c = 0; c != ']';) {
      c = in_.peek();
      if (c == kEnd) Fail("the text ends before its ], so it is truncated");
      if (!IsBlank(c) && !EndsRow(c)) {
        m_.values.push_back(Number());
        continue;
      }
      if (EndsRow(c)) EndRow();
      Next();
    }
    // As Kaldi does, leave the stream at the next object.
    if (in_.rdbuf()->sgetc() == '\r') Next();
    if (in_.rdbuf()->sgetc() == '\n') Next();
    return std::move(m_);
  }

 private:
  [[noreturn]] void Fail(const std::string& why) const {
    Unreadable(object_, "line " + std::to_string(line_) + ": " + why);
  }

  void Next() {
    const int c = in_.get();
    if (c == '\n' || (c == '\r' && in_.rdbuf()->sgetc() != '\n')) ++line_;
  }

  std::string Word() {
    constexpr std::size_t kLongest = 400;  // Any double, even as %f.
    std::string word;
    for (int c = in_.peek(); c != kEnd && !IsBlank(c) && !EndsRow(c);
         c = in_.peek()) {
      if (word.size() == kLongest) Fail(Quoted(word) + " is too long");
      word += static_cast<char>(in_.get());
    }
    return word;
  }

  void Open() {
    for (const int byte_order_mark : {0xEF, 0xBB, 0xBF}) {
      if (in_.peek() == byte_order_mark) Next();
    }
    int c = in_.peek();
    for (; IsBlank(c) || c == '\n' || c == '\r'; c = in_.peek()) Next();
    if (c == '[') return Next();
    if (c == kEnd) Fail("there is no text");
    if (c == 0) Fail("this is binary, not text");
    if (c >= 0xFE) Fail("this looks like UTF-16; save it as UTF-8");
    Fail("expected [ but found " +
         Quoted(EndsRow(c) ? std::string(1, static_cast<char>(c)) : Word()));
  }

  Real Number() {
    const std::string word = Word();
    const bool plus = word[0] == '+' && word[1] != '-';
    const char* const first = word.data() + plus;
    const char* const last = word.data() + word.size();
    Real value{};
    const auto [stop, error] = std::from_chars(first, last, value);
    if (stop != last || error == std::errc::invalid_argument) {
      const bool comma = word.find(',') != std::string::npos;
      Fail(Quoted(word) + " is not a number" +
           (comma ? "; put spaces between numbers, and a point before decimals"
                  : ""));
    }
    if (error == std::errc()) return value;
    // Out of range. Rounding a tiny value is harmless; a huge one is not.
    long double wide = 1;
    std::from_chars(first, last, wide);
    if (std::abs(wide) < 1) return static_cast<Real>(wide);
    Fail(Quoted(word) + " is out of range for a " +
         (sizeof(Real) == sizeof(float) ? "float" : "double"));
  }

  void EndRow() {
    const std::size_t count =
        m_.values.size() - static_cast<std::size_t>(m_.rows) * m_.cols;
    if (count == 0) return;
    if (count > INT32_MAX || m_.rows == INT32_MAX) Fail("it is too large");
    if (m_.rows == 0) {
      m_.cols = static_cast<std::int32_t>(count);
    } else if (object_ == Object::kVector) {
      Fail("there is a second row, so this is a matrix");
    } else if (count != static_cast<std::size_t>(m_.cols)) {
      Fail("this row has " + std::to_string(count) +
           " values, but the first has " + std::to_string(m_.cols));
    }
    ++m_.rows;
  }

  std::istream& in_;
  const Object object_;
  std::uint64_t line_ = 1;
  HostMatrix<Real> m_;
};

// With the fewest digits that read back as the same value.
template <class Real>
void AppendNumber(Real value, std::string* text) {
  char digits[32];
  if (std::isnan(value)) value = std::abs(value);  // Kaldi cannot read "-nan".
  const auto end = std::to_chars(std::begin(digits), std::end(digits), value,
                                 std::chars_format::general);
  text->append(digits, end.ptr).push_back(' ');
}

}  // namespace

template <class Real>
HostMatrix<Real> ReadText(std::istream& in, Object object) {
  return TextReader<Real>(in, object).Read();
}

template <class Real>
void WriteText(std::ostream& out, Object object, const HostMatrix<Real>& m) {
  const Real* value = m.values.data();
  out << (m.rows == 0 ? " [ " : " [");
  std::string row;
  for (std::int32_t r = 0; r < m.rows; ++r) {
    row = object == Object::kMatrix ? "\n  " : " ";
    for (std::int32_t c = 0; c < m.cols; ++c) AppendNumber(*value++, &row);
    out << row;
  }
  out << "]\n";
}

template HostMatrix<float> ReadText(std::istream&, Object);
template HostMatrix<double> ReadText(std::istream&, Object);
template void WriteText(std::ostream&, Object, const HostMatrix<float>&);
template void WriteText(std::ostream&, Object, const HostMatrix<double>&);

}  // namespace cucache::detail
