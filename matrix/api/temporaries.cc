#include "cucache/matrix/temporaries.h"

namespace cucache::detail {

std::uintptr_t AddressOf(const VirtualBuffer& buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data());
}

void AddLocation(const Location& location, Dependencies& out) {
  if (location.anchor != nullptr) {
    out.Add(*location.anchor);
  } else {
    out.Add(location.As<const char>());
  }
}

Temporary::Temporary(VirtualManager& manager, MatrixIndexT rows,
                     MatrixIndexT cols, std::size_t element_bytes,
                     MatrixStrideType stride_type,
                     std::optional<Lifetime> lifetime,
                     const Dependencies& dependencies) {
  CheckShape(rows, cols);
  std::size_t pitch = element_bytes * cols;
  std::size_t alignment = 0;
  if (stride_type == kDefaultStride && rows > 1) {
    alignment = manager.allocator().PitchAlignment(manager.device());
    pitch = (pitch + alignment - 1) / alignment * alignment;
  }
  const std::size_t bytes = MatrixBytes(pitch, rows);
  buffer = std::make_unique<VirtualBuffer>(
      lifetime ? manager.Declare(bytes, *lifetime, dependencies, alignment)
               : manager.Allocate(bytes, dependencies, alignment));
  location = {
      Placement(manager.allocator(), manager.stream()).On(manager.device()), 0,
      buffer.get()};
  dim = {rows, cols, static_cast<MatrixIndexT>(pitch / element_bytes)};
}

}  // namespace cucache::detail
