#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trace/trace.h"

namespace cucache::trace {

// Fills a trace's frames, stacks and tags, giving each distinct one an index.
class SiteTable {
 public:
  explicit SiteTable(Trace& trace) : trace_(trace) {}

  std::uint32_t Frame(std::string_view name);
  // `frame`, as called from the stack `caller`.
  std::uint32_t Stack(std::uint32_t caller, std::uint32_t frame);
  // The value for Event::tag.
  std::uint32_t Site(std::string_view tag, std::uint32_t stack);

 private:
  Trace& trace_;
  std::map<std::string, std::uint32_t, std::less<>> frames_;
  std::unordered_map<std::uint64_t, std::uint32_t> stacks_;
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> sites_;
  // By stack. Most stacks have one tag, so this spares them the search.
  std::vector<std::uint32_t> latest_sites_{0};
};

}  // namespace cucache::trace
