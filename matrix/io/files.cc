#include "cucache/matrix/files.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "base/draft_file.h"
#include "cucache/error.h"

namespace cucache::detail {
namespace {

std::string Cannot(const char* action, const std::string& path, int error) {
  return "cannot " + (action + (" " + path)) + ": " +
         std::generic_category().message(error);
}

}  // namespace

void ReadFile(const std::string& path,
              const std::function<void(std::istream&, bool)>& read) {
  std::ifstream in(path, std::ios::binary);
  const bool binary = in.peek() == 0;
  if (!in.is_open() || in.bad())
    throw InvalidArgument(Cannot("read", path, errno));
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
  std::ostringstream contents;
  // Or a lack of memory would only cut the contents short.
  contents.exceptions(std::ios::badbit);
  if (binary) contents.write("\0B", 2);
  write(contents);
  try {
    ReplaceFile(path, contents.view());
  } catch (const std::system_error& error) {
    throw Error(Cannot("write", path, error.code().value()));
  }
}

}  // namespace cucache::detail
