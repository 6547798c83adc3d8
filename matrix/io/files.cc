#include "cucache/matrix/files.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "cucache/error.h"

namespace cucache::detail {
namespace {

std::string Cannot(const char* action, const std::string& path) {
  const std::string why = std::generic_category().message(errno);
  return "cannot " + (action + (" " + path)) + ": " + why;
}

}  // namespace

void ReadFile(const std::string& path,
              const std::function<void(std::istream&, bool)>& read) {
  std::ifstream in(path, std::ios::binary);
  const bool binary = in.peek() == 0;
  if (!in.is_open() || in.bad()) throw InvalidArgument(Cannot("read", path));
  in.clear();
  try {
    read(in, binary);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(path + ": " + error.what());
  }
  if (!binary) in >> std::ws;
  if (in.peek() != std::istream::traits_type::eof()) {
    throw InvalidArgument(path + ": more data follows the " +
                          (binary ? "values that its header counts" : "]"));
  }
}

void WriteFile(const std::string& path, bool binary,
               const std::function<void(std::ostream&)>& write) {
  // In memory first, so that a failure of the device spares the old file.
  std::ostringstream contents;
  if (binary) contents.write("\0B", 2);
  write(contents);
  std::ofstream out(path, std::ios::binary);
  out << contents.view();
  if (out) out.close();
  if (!out) throw Error(Cannot("write", path));
}

}  // namespace cucache::detail
