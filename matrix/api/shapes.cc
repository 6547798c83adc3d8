#include "api/shapes.h"

#include <string>

namespace cucache::detail {

using std::to_string;

void ThrowMismatch(const char* name, std::initializer_list<Shape> operands) {
  std::string message = std::string(name) + ": dimensions do not match:";
  for (const Shape& shape : operands) {
    message += &shape == operands.begin() ? " " : ", ";
    if (shape.rows < 0) {
      message += "vector of " + to_string(shape.cols);
    } else if (shape.transposed) {
      message +=
          to_string(shape.cols) + " x " + to_string(shape.rows) + " transposed";
    } else {
      message += to_string(shape.rows) + " x " + to_string(shape.cols);
    }
  }
  throw InvalidArgument(message);
}

void ThrowBadShape(std::int64_t rows, std::int64_t cols, std::int64_t stride) {
  std::string message =
      "a matrix cannot be " + to_string(rows) + " x " + to_string(cols);
  if (stride < cols) message += " with a stride of " + to_string(stride);
  throw InvalidArgument(message);
}

void ThrowBadDim(std::int64_t dim) {
  throw InvalidArgument("a vector or array cannot have " + to_string(dim) +
                        " elements");
}

void ThrowBadRange(const char* what, std::int64_t first, std::int64_t count,
                   std::int64_t size) {
  const std::string which = count == 1
                                ? what + (" " + to_string(first))
                                : what + (" range [" + to_string(first) + ", " +
                                          to_string(first + count) + ")");
  throw InvalidArgument(which + " is out of bounds: there are " +
                        to_string(size));
}

}  // namespace cucache::detail
