#pragma once

#include <cstdint>
#include <string_view>

#include "cucache/export.h"

namespace cucache {

// Names the blocks that this thread allocates while it exists, in reports,
// traces and the out-of-memory message. Scopes nest, and the innermost wins;
// an empty name is no tag. Each distinct name is kept until the process ends.
class CUCACHE_API TagScope {
 public:
  explicit TagScope(std::string_view name);
  TagScope(const TagScope&) = delete;
  TagScope& operator=(const TagScope&) = delete;
  ~TagScope();

 private:
  std::uint32_t outer_;
};

}  // namespace cucache
