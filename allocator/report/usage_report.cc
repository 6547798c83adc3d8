#include "report/usage_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "base/draft_file.h"
#include "base/messages.h"
#include "cucache/driver.h"

namespace cucache::detail {
namespace {

using Json = nlohmann::ordered_json;

// How many tags and blocks the text lists, and how many blocks the JSON does.
constexpr std::size_t kListed = 10;
constexpr std::size_t kListedInJson = 1000;

struct TagUsage {
  std::string tag;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

// The pool's blocks, largest first.
std::vector<const BlockInfo*> BlocksOf(const CuAllocatorStats& pool,
                                       const std::vector<BlockInfo>& live) {
  std::vector<const BlockInfo*> blocks;
  for (const BlockInfo& block : live) {
    if (block.device == pool.device && block.kind == pool.kind) {
      blocks.push_back(&block);
    }
  }
  std::stable_sort(blocks.begin(), blocks.end(),
                   [](auto* a, auto* b) { return a->bytes > b->bytes; });
  return blocks;
}

// Largest first.
std::vector<TagUsage> ByTag(const std::vector<const BlockInfo*>& blocks) {
  std::map<std::string_view, TagUsage> totals;
  for (const BlockInfo* block : blocks) {
    TagUsage& total = totals[block->tag];
    total.bytes += block->bytes;
    ++total.blocks;
  }
  std::vector<TagUsage> tags;
  tags.reserve(totals.size());
  for (const auto& [tag, total] : totals) {
    tags.push_back({std::string(tag), total.bytes, total.blocks});
  }
  std::stable_sort(tags.begin(), tags.end(),
                   [](auto& a, auto& b) { return a.bytes > b.bytes; });
  return tags;
}

template <typename Item>
std::span<const Item> First(std::size_t most, const std::vector<Item>& items) {
  return {items.data(), std::min(most, items.size())};
}

bool AnyNamed(const std::vector<TagUsage>& tags) {
  return std::any_of(tags.begin(), tags.end(),
                     [](const TagUsage& usage) { return !usage.tag.empty(); });
}

std::string Label(const std::string& tag) {
  return tag.empty() ? "(no tag)" : Quote(tag);
}

std::string Count(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// A label, then right-aligned cells.
template <typename Cell>
std::string Row(std::string_view label, std::initializer_list<Cell> cells) {
  return fmt::format("  {:<20} {:>12}\n", label, fmt::join(cells, " "));
}

std::string LiveText(const std::vector<const BlockInfo*>& blocks) {
  if (blocks.empty()) return "  no block is still live\n";
  std::string text = "  still live: " + Count(blocks.size(), "block") + "\n";
  const std::vector<TagUsage> tags = ByTag(blocks);
  if (AnyNamed(tags)) {
    for (const TagUsage& usage : First(kListed, tags)) {
      text += fmt::format("    {} in {}: {}\n", FormatBytes(usage.bytes),
                          Count(usage.blocks, "block"), Label(usage.tag));
    }
    if (tags.size() > kListed) {
      text += "    and " + Count(tags.size() - kListed, "more tag") + "\n";
    }
    text += "  the largest:\n";
  }
  for (const BlockInfo* block : First(kListed, blocks)) {
    text +=
        fmt::format("    {}  {}{}\n", block->pointer, FormatBytes(block->bytes),
                    block->tag.empty() ? "" : "  " + Quote(block->tag));
  }
  if (blocks.size() > kListed) {
    text += fmt::format("    and {} more\n", blocks.size() - kListed);
  }
  return text;
}

std::string PoolText(const CuAllocatorStats& pool) {
  std::string text = fmt::format(
      "\ndevice {}, {} memory: source {}, memory_factor {:.2f}", pool.device,
      Name(pool.kind), Name(pool.source), pool.memory_factor);
  if (pool.limit != 0) text += ", limit " + FormatBytes(pool.limit);
  text += pool.note.empty() ? "\n" : "\n  note: " + pool.note + "\n";

  const auto sizes = [&](std::string_view label, auto... bytes) {
    text += Row(label, {FormatBytes(bytes)...});
  };
  text += Row("", {"now", "peak"});
  sizes("in use", pool.in_use_bytes, pool.peak_in_use_bytes);
  sizes("cached", pool.cached_bytes, pool.peak_cached_bytes);
  sizes("held", pool.held_bytes, pool.peak_held_bytes);
  sizes("free in the arena", pool.free_bytes);
  if (pool.pending_bytes != 0) sizes("waiting for streams", pool.pending_bytes);
  if (pool.graph_bytes != 0) sizes("kept for graphs", pool.graph_bytes);
  sizes("largest free block", pool.largest_free_bytes);

  text += fmt::format(
      "\n  {} ({} Malloc, {} Free) made {}, which took {:.3f} ms\n",
      Count(pool.malloc_calls + pool.free_calls, "user call"),
      pool.malloc_calls, pool.free_calls,
      Count(pool.driver_calls, "driver call"), pool.driver_seconds * 1e3);
  text +=
      fmt::format("  {} between streams, {} for the device, {} of memory\n\n",
                  Count(pool.fences, "fence"), Count(pool.waits, "wait"),
                  Count(pool.releases, "release"));

  text += Row("bucket", {"hits", "misses", "evictions"});
  for (const BucketStats& bucket : pool.buckets) {
    text += Row("from " + FormatBytes(bucket.min_bytes),
                {bucket.hits, bucket.misses, bucket.evictions});
  }
  return text + Row("all", {pool.hits, pool.misses, pool.evictions});
}

Json PoolJson(const CuAllocatorStats& pool,
              const std::vector<const BlockInfo*>& blocks) {
  Json json{
      {"device", pool.device},
      {"kind", Name(pool.kind)},
      {"source", Name(pool.source)},
      {"note", pool.note},
  };
#define PUT(type, name) json[#name] = pool.name;
  CUCACHE_FIGURES(PUT)
#undef PUT
  for (const char* list : {"buckets", "live_by_tag", "largest_live_blocks"}) {
    json[list] = Json::array();
  }
  for (const BucketStats& bucket : pool.buckets) {
    json["buckets"].push_back({{"min_bytes", bucket.min_bytes},
                               {"hits", bucket.hits},
                               {"misses", bucket.misses},
                               {"evictions", bucket.evictions}});
  }
  for (const TagUsage& usage : ByTag(blocks)) {
    json["live_by_tag"].push_back({{"tag", AsUtf8(usage.tag)},
                                   {"bytes", usage.bytes},
                                   {"blocks", usage.blocks}});
  }
  for (const BlockInfo* block : First(kListedInJson, blocks)) {
    json["largest_live_blocks"].push_back(
        {{"address", fmt::to_string(block->pointer)},
         {"bytes", block->bytes},
         {"tag", AsUtf8(block->tag)}});
  }
  return json;
}

std::string Advice(std::size_t bytes, const CuAllocatorStats& pool,
                   bool in_capture) {
  const std::size_t unused = pool.held_bytes - pool.in_use_bytes;
  if (in_capture && unused - pool.graph_bytes >= bytes) {
    return "calling Trim before the capture, or again after it, as nothing can "
           "be released or merged while a capture or a GraphScope is open";
  }
  if (pool.graph_bytes >= bytes) {
    return "destroying the graphs or GraphScopes that keep " +
           FormatBytes(pool.graph_bytes) +
           ", or a GraphPool for graphs that never run together";
  }
  if (unused >= bytes && pool.source == Source::kSegments &&
      pool.kind == MemoryKind::kDevice && pool.note.empty()) {
    return "CUCACHE_SOURCE=mapped, as enough is free but not in one piece";
  }
  if (pool.limit != 0 &&
      pool.held_bytes + DriverFootprint(bytes) > pool.limit) {
    return "a higher limit, or keeping fewer blocks live";
  }
  return "keeping fewer blocks live, and check whether another process is "
         "using the device";
}

// Leaves the program's errno as it was.
bool Save(std::string_view report, const std::string& path) {
  const int saved_errno = errno;
  bool saved = true;
  try {
    ReplaceFile(path, report);
  } catch (const std::system_error& error) {
    Warn(fmt::format("cannot write the report to {}: {}", Quote(path),
                     error.code().message()));
    saved = false;
  }
  errno = saved_errno;
  return saved;
}

}  // namespace

std::string FormatText(const Usage& usage) {
  std::string text = "cucache memory usage";
  if (usage.backend == Backend::kSim) text += " (simulated device)";
  text += usage.pools.empty() ? ": nothing was allocated\n" : "\n";
  for (const CuAllocatorStats& pool : usage.pools) {
    text += PoolText(pool) + "\n";
    text += usage.cut_short ? "  live when the process died: " +
                                  Count(pool.live_blocks, "block") + "\n"
                            : LiveText(BlocksOf(pool, usage.live));
  }
  if (!usage.unseen.empty()) {
    text += "\nnot counted, as cucache cannot see them: " +
            ListUnseen(usage.unseen) + "\n";
  }
  return text;
}

std::string FormatJson(const Usage& usage) {
  Json pools = Json::array();
  for (const CuAllocatorStats& pool : usage.pools) {
    pools.push_back(PoolJson(pool, BlocksOf(pool, usage.live)));
  }
  Json report{
      {"format", 1}, {"backend", Name(usage.backend)}, {"pools", pools}};
  if (usage.cut_short) report["cut_short"] = true;
  for (const UnseenLibrary& library : usage.unseen) {
    report["unseen_libraries"].push_back(
        {{"path", AsUtf8(library.path)}, {"reason", library.reason}});
  }
  return report.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

void WriteReport(const Usage& usage, const std::string& destination) {
  const std::string report =
      destination.ends_with(".json") ? FormatJson(usage) : FormatText(usage);
  if (destination == "stdout") {
    std::cout << report << std::flush;
  } else if (destination == "stderr" ||
             !Save(report, ExpandPath(destination))) {
    std::cerr << report;
  }
}

std::string DescribeExhaustion(std::size_t bytes, const CuAllocatorStats& pool,
                               const std::vector<BlockInfo>& live,
                               bool in_capture) {
  std::string text = fmt::format(
      "out of memory: cannot allocate {} ({} bytes) of {} memory on device {}, "
      "with {} in use, {} held",
      FormatBytes(bytes), bytes, Name(pool.kind), pool.device,
      FormatBytes(pool.in_use_bytes), FormatBytes(pool.held_bytes));
  if (pool.limit != 0) text += " of a limit of " + FormatBytes(pool.limit);
  text += ", and a largest free block of " +
          FormatBytes(pool.largest_free_bytes) + ".";
  const std::vector<TagUsage> tags = ByTag(BlocksOf(pool, live));
  if (AnyNamed(tags)) {
    for (std::size_t i = 0; i < std::min(tags.size(), kListed); ++i) {
      text += (i == 0 ? " In use by tag: " : ", ") + Label(tags[i].tag) + " " +
              FormatBytes(tags[i].bytes);
    }
    text += ".";
  }
  return text + " Try " + Advice(bytes, pool, in_capture) + ".";
}

}  // namespace cucache::detail
