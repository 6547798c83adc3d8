// A token and a space, the sizes, and the values in the host's byte order:
//
//   FM, DM   rows, cols, then floats or doubles; a size is the byte 4 and an
//   int FV, DV   the same with one size CM3      a Compressed header, then a
//   byte for each value, across its range CM2      the same with two bytes CM
//   the header, four quartiles for each column as in CM2, and then the
//            columns, a byte for each value, spread between the quartiles
#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "io/kaldi_format.h"

namespace cucache::detail {
namespace {

struct Compressed {
  float min;
  float range;
  std::int32_t rows;
  std::int32_t cols;

  template <class Code>
  float Decode(Code code) const {
    constexpr float kStep = 1.0F / static_cast<Code>(-1);
    return min + range * kStep * code;
  }
};

using Quartiles = std::array<std::uint16_t, 4>;

float Interpolate(const Compressed& header, const Quartiles& at, int code) {
  constexpr int kKnots[] = {0, 64, 192, 255};
  const int i = code <= kKnots[1] ? 0 : (code <= kKnots[2] ? 1 : 2);
  const float low = header.Decode(at[i]);
  const float high = header.Decode(at[i + 1]);
  return low + (high - low) * (code - kKnots[i]) / (kKnots[i + 1] - kKnots[i]);
}

template <class Real>
class BinaryReader {
 public:
  BinaryReader(std::istream& in, Object object) : in_(in), object_(object) {}

  HostMatrix<Real> Read() {
    const std::string token = Token();
    const bool vector = token == "FV" || token == "DV";
    const bool compressed = token == "CM" || token == "CM2" || token == "CM3";
    if (!vector && !compressed && token != "FM" && token != "DM") {
      Fail("it begins with " + Quoted(token) +
           ", which is none of Kaldi's binary types");
    }
    if (vector != (object_ == Object::kVector)) {
      Fail(vector ? "it is a vector" : "it is a matrix");
    }
    if (compressed) {
      Decompress(token);
    } else {
      const std::int32_t rows = vector ? 1 : Size();
      SetShape(rows, Size());
      token[0] == 'F' ? Plain<float>() : Plain<double>();
    }
    return std::move(m_);
  }

 private:
  [[noreturn]] void Fail(const std::string& why) const {
    Unreadable(object_, why);
  }

  // A size in a header proves nothing, so memory grows only as data arrives.
  template <class T>
  std::vector<T> Take(std::size_t count) {
    constexpr std::size_t kPiece = std::size_t{1} << 18;
    std::vector<T> items;
    while (items.size() < count) {
      const std::size_t have = items.size();
      const std::size_t more = std::min(count - have, kPiece);
      items.resize(have + more);
      if (!in_.read(reinterpret_cast<char*>(&items[have]), sizeof(T) * more)) {
        Fail(promise_.empty() ? "it is truncated in its header"
                              : "it is truncated, or its header is wrong: the "
                                "data ends before " +
                                    promise_ + " values");
      }
    }
    return items;
  }

  std::string Token() {
    // A file's mark of binary, which in Kaldi is the caller's to skip.
    if (in_.peek() == 0 && Take<char>(2)[1] != 'B') {
      Fail("it is neither text nor Kaldi's binary");
    }
    std::string token;
    for (char c = 0; token.size() < 8 && (c = Take<char>(1)[0]) != ' ';) {
      token += c;
    }
    if (token.empty() && in_.peek() == '[') Fail("this is text, not binary");
    return token;
  }

  std::int32_t Size() {
    if (Take<char>(1)[0] != sizeof(std::int32_t)) {
      Fail("a size in its header is not a 32-bit integer");
    }
    return Take<std::int32_t>(1)[0];
  }

  void SetShape(std::int32_t rows, std::int32_t cols) {
    promise_ = std::to_string(cols);
    if (object_ == Object::kMatrix) {
      promise_ = std::to_string(rows) + " x " + promise_;
    }
    if (rows < 0 || cols < 0) Fail("its header gives the size " + promise_);
    m_.rows = rows;
    m_.cols = cols;
  }
  std::size_t Count() const { return std::size_t{1} * m_.rows * m_.cols; }

  template <class Stored>
  void Plain() {
    if constexpr (std::is_same_v<Stored, Real>) {
      m_.values = Take<Real>(Count());
    } else {
      for (const Stored value : Take<Stored>(Count())) {
        m_.values.push_back(static_cast<Real>(value));
        if (std::isinf(m_.values.back()) && !std::isinf(value)) {
          Fail("it holds a double that is out of range for a float");
        }
      }
    }
  }

  template <class Code>
  void Linear(const Compressed& header) {
    for (const Code code : Take<Code>(Count())) {
      m_.values.push_back(header.Decode(code));
    }
  }

  void Decompress(const std::string& token) {
    const Compressed header = Take<Compressed>(1)[0];
    SetShape(header.rows, header.cols);
    if (token == "CM2") return Linear<std::uint16_t>(header);
    if (token == "CM3") return Linear<std::uint8_t>(header);
    const auto quartiles = Take<Quartiles>(m_.cols);
    const auto codes = Take<std::uint8_t>(Count());
    m_.values.resize(codes.size());
    const std::uint8_t* code = codes.data();
    for (std::size_t c = 0; c < quartiles.size(); ++c) {
      for (std::size_t at = c; at < codes.size(); at += m_.cols) {
        m_.values[at] = Interpolate(header, quartiles[c], *code++);
      }
    }
  }

  std::istream& in_;
  const Object object_;
  std::string promise_;  // The header's shape, once it is known.
  HostMatrix<Real> m_;
};

void WriteSize(std::ostream& out, std::int32_t size) {
  out.put(sizeof(size));
  out.write(reinterpret_cast<const char*>(&size), sizeof(size));
}

}  // namespace

template <class Real>
HostMatrix<Real> ReadBinary(std::istream& in, Object object) {
  return BinaryReader<Real>(in, object).Read();
}

template <class Real>
void WriteBinary(std::ostream& out, Object object, const HostMatrix<Real>& m) {
  out.put(std::is_same_v<Real, float> ? 'F' : 'D');
  out.write(object == Object::kMatrix ? "M " : "V ", 2);
  if (object == Object::kMatrix) WriteSize(out, m.rows);
  WriteSize(out, m.cols);
  out.write(reinterpret_cast<const char*>(m.values.data()),
            sizeof(Real) * m.values.size());
}

template HostMatrix<float> ReadBinary(std::istream&, Object);
template HostMatrix<double> ReadBinary(std::istream&, Object);
template void WriteBinary(std::ostream&, Object, const HostMatrix<float>&);
template void WriteBinary(std::ostream&, Object, const HostMatrix<double>&);

}  // namespace cucache::detail
