// Kaldi's formats, to and from host memory. Readers throw InvalidArgument.
#pragma once

#include <cstdint>
#include <istream>
#include <ostream>
#include <string>
#include <vector>

#include "cucache/error.h"

namespace cucache::detail {

enum class Object { kMatrix, kVector };

// Row-major and unpadded. A vector is one row.
template <class Real>
struct HostMatrix {
  std::int32_t rows = 0;
  std::int32_t cols = 0;
  std::vector<Real> values;
};

inline std::string NameOf(Object object) {
  return object == Object::kMatrix ? "matrix" : "vector";
}

[[noreturn]] inline void Unreadable(Object object, const std::string& why) {
  throw InvalidArgument("cannot read a " + NameOf(object) + ": " + why);
}

// Bytes of a file, made fit for a message.
inline std::string Quoted(std::string text) {
  for (char& c : text) {
    if (c < ' ' || c > '~') c = '?';
  }
  return '"' + (text.size() > 24 ? text.substr(0, 24) + "..." : text) + '"';
}

template <class Real>
HostMatrix<Real> ReadText(std::istream& in, Object object);
template <class Real>
HostMatrix<Real> ReadBinary(std::istream& in, Object object);
template <class Real>
void WriteText(std::ostream& out, Object object, const HostMatrix<Real>& m);
template <class Real>
void WriteBinary(std::ostream& out, Object object, const HostMatrix<Real>& m);

template <class Real>
HostMatrix<Real> ReadKaldi(std::istream& in, bool binary, Object object) {
  if (!in) Unreadable(object, "the stream is not open, or has failed");
  return binary ? ReadBinary<Real>(in, object) : ReadText<Real>(in, object);
}

template <class Real>
void WriteKaldi(std::ostream& out, bool binary, Object object,
                const HostMatrix<Real>& m) {
  // The only empty shape that Kaldi reads is 0 x 0.
  const HostMatrix<Real> none;
  (binary ? WriteBinary<Real> : WriteText<Real>)(out, object,
                                                 m.values.empty() ? none : m);
  if (!out) throw Error("cannot write a " + NameOf(object) + " to the stream");
}

}  // namespace cucache::detail
