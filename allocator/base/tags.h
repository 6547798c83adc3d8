// Tags' names, kept once for the process. A block stores only the number.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cucache::detail {

// The empty name is 0.
std::uint32_t TagNumber(std::string_view name);
const std::string& TagName(std::uint32_t tag);

}  // namespace cucache::detail
