#include "trace/read/site_table.h"

namespace cucache::trace {

std::uint32_t SiteTable::Frame(std::string_view name) {
  auto found = frames_.find(name);
  if (found == frames_.end()) {
    found = frames_.emplace(name, trace_.frames.size()).first;
    trace_.frames.emplace_back(name);
  }
  return found->second;
}

std::uint32_t SiteTable::Stack(std::uint32_t caller, std::uint32_t frame) {
  const auto [entry, is_new] = stacks_.try_emplace(
      std::uint64_t{caller} << 32 | frame, trace_.stacks.size());
  if (is_new) {
    trace_.stacks.push_back({caller, frame, trace_.stacks[caller].depth + 1});
    latest_sites_.push_back(0);
  }
  return entry->second;
}

std::uint32_t SiteTable::Site(std::string_view tag, std::uint32_t stack) {
  if (tag.empty() && stack == 0) return 0;
  std::uint32_t& latest = latest_sites_[stack];
  if (latest != 0 && trace_.tags[latest] == tag) return latest;
  const auto [entry, is_new] =
      sites_.try_emplace({stack, std::string(tag)}, trace_.tags.size());
  if (is_new) {
    trace_.tags.emplace_back(tag);
    trace_.tag_stacks.push_back(stack);
  }
  return latest = entry->second;
}

}  // namespace cucache::trace
