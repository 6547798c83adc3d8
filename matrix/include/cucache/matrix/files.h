// Whole files, as Kaldi's programs read and write them.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <utility>

#include "cucache/export.h"

namespace cucache {

namespace detail {
CUCACHE_API void ReadFile(const std::string& path,
                          const std::function<void(std::istream&, bool)>& read);
CUCACHE_API void WriteFile(const std::string& path, bool binary,
                           const std::function<void(std::ostream&)>& write);
}  // namespace detail

// Reads a CuMatrix or CuVector, in text or binary, from a file that holds
// nothing else. Errors name the file, and leave `*object` as it was.
template <class Object>
void ReadKaldiObject(const std::string& path, Object* object) {
  Object fresh(object->placement());
  detail::ReadFile(
      path, [&](std::istream& in, bool binary) { fresh.Read(in, binary); });
  *object = std::move(fresh);
}

template <class Object>
void WriteKaldiObject(const Object& object, const std::string& path,
                      bool binary) {
  detail::WriteFile(path, binary,
                    [&](std::ostream& out) { object.Write(out, binary); });
}

}  // namespace cucache
