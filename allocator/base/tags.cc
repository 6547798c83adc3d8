#include "base/tags.h"

#include <deque>
#include <unordered_map>

namespace cucache::detail {
namespace {

struct Tags {
  std::mutex mutex;
  std::deque<std::string> names{""};  // Never moved, once added.
  std::unordered_map<std::string_view, std::uint32_t> numbers{{"", 0}};
};

Tags& TheTags() {
  static auto* const tags = new Tags;
  return *tags;
}

}  // namespace

std::mutex& TagMutex() { return TheTags().mutex; }

std::uint32_t TagNumber(std::string_view name) {
  Tags& tags = TheTags();
  const std::lock_guard lock(tags.mutex);
  if (const auto known = tags.numbers.find(name); known != tags.numbers.end()) {
    return known->second;
  }
  const auto number = static_cast<std::uint32_t>(tags.names.size());
  tags.numbers.emplace(tags.names.emplace_back(name), number);
  return number;
}

const std::string& TagName(std::uint32_t tag) {
  const std::lock_guard lock(TagMutex());
  return TheTags().names[tag];
}

}  // namespace cucache::detail
