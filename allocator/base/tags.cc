#include "base/tags.h"

#include <deque>
#include <mutex>
#include <unordered_map>

#include "base/fork.h"

namespace cucache::detail {
namespace {

struct Tags {
  std::deque<std::string> names{""};  // Never moved, once added.
  std::unordered_map<std::string_view, std::uint32_t> numbers{{"", 0}};
};

// Guards TheTags(), and its making. A child made by fork keeps the names.
constinit std::mutex tags_mutex;

[[gnu::constructor]] void HoldTagsAcrossForks() { HoldAcrossForks(tags_mutex); }

Tags& TheTags() {
  static auto* const tags = new Tags;
  return *tags;
}

}  // namespace

std::uint32_t TagNumber(std::string_view name) {
  const std::lock_guard lock(tags_mutex);
  Tags& tags = TheTags();
  if (const auto known = tags.numbers.find(name); known != tags.numbers.end()) {
    return known->second;
  }
  const auto number = static_cast<std::uint32_t>(tags.names.size());
  tags.numbers.emplace(tags.names.emplace_back(name), number);
  return number;
}

const std::string& TagName(std::uint32_t tag) {
  const std::lock_guard lock(tags_mutex);
  return TheTags().names[tag];
}

}  // namespace cucache::detail
