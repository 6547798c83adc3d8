#include "report/usage_report.h"

#include <algorithm>
#include <iostream>
#include <map>

#include "base/messages.h"
#include "cucache/driver.h"
#include "report/output_file.h"

namespace cucache::detail {
namespace {

using std::to_string;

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

bool AnyNamed(const std::vector<TagUsage>& tags) {
  return std::any_of(tags.begin(), tags.end(),
                     [](const TagUsage& usage) { return !usage.tag.empty(); });
}

std::string Label(const std::string& tag) {
  return tag.empty() ? "(no tag)" : Quote(tag);
}

std::string Count(std::size_t count, const std::string& noun) {
  return to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

// A label, then right-aligned cells.
std::string Row(std::string label, std::initializer_list<std::string> cells) {
  label.resize(std::max<std::size_t>(label.size(), 20), ' ');
  for (const std::string& cell : cells) {
    label.append(13 - std::min<std::size_t>(cell.size(), 12), ' ') += cell;
  }
  return "  " + label + "\n";
}

std::string LiveText(const std::vector<const BlockInfo*>& blocks) {
  if (blocks.empty()) return "  no block is still live\n";
  std::string text = "  still live: " + Count(blocks.size(), "block") + "\n";
  const std::vector<TagUsage> tags = ByTag(blocks);
  if (AnyNamed(tags)) {
    for (std::size_t i = 0; i < std::min(tags.size(), kListed); ++i) {
      text += "    " + FormatBytes(tags[i].bytes) + " in " +
              Count(tags[i].blocks, "block") + ": " + Label(tags[i].tag) + "\n";
    }
    if (tags.size() > kListed) {
      text += "    and " + Count(tags.size() - kListed, "more tag") + "\n";
    }
    text += "  the largest:\n";
  }
  for (std::size_t i = 0; i < std::min(blocks.size(), kListed); ++i) {
    const BlockInfo& block = *blocks[i];
    text += "    " + FormatPointer(block.pointer) + "  " +
            FormatBytes(block.bytes) +
            (block.tag.empty() ? "" : "  " + Quote(block.tag)) + "\n";
  }
  if (blocks.size() > kListed) {
    text += "    and " + to_string(blocks.size() - kListed) + " more\n";
  }
  return text;
}

std::string PoolText(const CuAllocatorStats& pool) {
  std::string text = "\ndevice " + to_string(pool.device) + ", " +
                     Name(pool.kind) + " memory: source " + Name(pool.source) +
                     ", memory_factor " + FormatNumber(pool.memory_factor, 2);
  if (pool.limit != 0) text += ", limit " + FormatBytes(pool.limit);
  text += pool.note.empty() ? "\n" : "\n  note: " + pool.note + "\n";

  text += Row("", {"now", "peak"});
  text += Row("in use", {FormatBytes(pool.in_use_bytes),
                         FormatBytes(pool.peak_in_use_bytes)});
  text += Row("cached", {FormatBytes(pool.cached_bytes),
                         FormatBytes(pool.peak_cached_bytes)});
  text += Row("held", {FormatBytes(pool.held_bytes),
                       FormatBytes(pool.peak_held_bytes)});
  text += Row("free in the arena", {FormatBytes(pool.free_bytes)});
  if (pool.pending_bytes != 0) {
    text += Row("waiting for streams", {FormatBytes(pool.pending_bytes)});
  }
  if (pool.graph_bytes != 0) {
    text += Row("kept for graphs", {FormatBytes(pool.graph_bytes)});
  }
  text += Row("largest free block", {FormatBytes(pool.largest_free_bytes)});

  text += "\n  " + Count(pool.malloc_calls + pool.free_calls, "user call") +
          " (" + to_string(pool.malloc_calls) + " Malloc, " +
          to_string(pool.free_calls) + " Free) made " +
          Count(pool.driver_calls, "driver call") + ", which took " +
          FormatNumber(pool.driver_seconds * 1e3, 3) + " ms\n  " +
          Count(pool.fences, "fence") + " between streams, " +
          Count(pool.waits, "wait") + " for the device\n\n";

  text += Row("bucket", {"hits", "misses", "evictions"});
  for (const BucketStats& bucket : pool.buckets) {
    text += Row("from " + FormatBytes(bucket.min_bytes),
                {to_string(bucket.hits), to_string(bucket.misses),
                 to_string(bucket.evictions)});
  }
  return text + Row("all", {to_string(pool.hits), to_string(pool.misses),
                            to_string(pool.evictions)});
}

using Members = std::initializer_list<std::pair<const char*, std::string>>;

std::string Object(Members members) {
  std::string json;
  for (const auto& [key, value] : members) {
    json += (json.empty() ? "{" : ", ") + Quote(key) + ": " + value;
  }
  return json + "}";
}

template <typename Item, typename Format>
std::string Array(const std::vector<Item>& items, Format format) {
  std::string json;
  for (const Item& item : items) {
    json += (json.empty() ? "\n" : ",\n") + format(item);
  }
  return "[" + json + "]";
}

std::string PoolJson(const CuAllocatorStats& pool,
                     std::vector<const BlockInfo*> blocks) {
  const std::vector<TagUsage> tags = ByTag(blocks);
  blocks.resize(std::min(blocks.size(), kListedInJson));
  const auto bucket = [](const BucketStats& counts) {
    return Object({{"min_bytes", to_string(counts.min_bytes)},
                   {"hits", to_string(counts.hits)},
                   {"misses", to_string(counts.misses)},
                   {"evictions", to_string(counts.evictions)}});
  };
  const auto tag = [](const TagUsage& usage) {
    return Object({{"tag", Quote(usage.tag)},
                   {"bytes", to_string(usage.bytes)},
                   {"blocks", to_string(usage.blocks)}});
  };
  const auto block = [](const BlockInfo* info) {
    return Object({{"address", Quote(FormatPointer(info->pointer))},
                   {"bytes", to_string(info->bytes)},
                   {"tag", Quote(info->tag)}});
  };
  return Object({
      {"device", to_string(pool.device)},
      {"kind", Quote(Name(pool.kind))},
      {"source", Quote(Name(pool.source))},
      {"note", Quote(pool.note)},
      {"memory_factor", FormatNumber(pool.memory_factor, 4)},
      {"limit", to_string(pool.limit)},
      {"in_use_bytes", to_string(pool.in_use_bytes)},
      {"peak_in_use_bytes", to_string(pool.peak_in_use_bytes)},
      {"cached_bytes", to_string(pool.cached_bytes)},
      {"peak_cached_bytes", to_string(pool.peak_cached_bytes)},
      {"held_bytes", to_string(pool.held_bytes)},
      {"peak_held_bytes", to_string(pool.peak_held_bytes)},
      {"free_bytes", to_string(pool.free_bytes)},
      {"pending_bytes", to_string(pool.pending_bytes)},
      {"graph_bytes", to_string(pool.graph_bytes)},
      {"largest_free_bytes", to_string(pool.largest_free_bytes)},
      {"malloc_calls", to_string(pool.malloc_calls)},
      {"free_calls", to_string(pool.free_calls)},
      {"hits", to_string(pool.hits)},
      {"misses", to_string(pool.misses)},
      {"evictions", to_string(pool.evictions)},
      {"driver_calls", to_string(pool.driver_calls)},
      {"driver_seconds", FormatNumber(pool.driver_seconds, 9)},
      {"fences", to_string(pool.fences)},
      {"waits", to_string(pool.waits)},
      {"live_blocks", to_string(pool.live_blocks)},
      {"buckets", Array(pool.buckets, bucket)},
      {"live_by_tag", Array(tags, tag)},
      {"largest_live_blocks", Array(blocks, block)},
  });
}

std::string Advice(std::size_t bytes, const CuAllocatorStats& pool) {
  const std::size_t unused = pool.held_bytes - pool.in_use_bytes;
  if (pool.graph_bytes >= bytes) {
    return "release the GraphScopes that keep " + FormatBytes(pool.graph_bytes);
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
         "using "
         "the device";
}

}  // namespace

std::string FormatText(const Usage& usage) {
  std::string text = "cucache memory usage";
  if (usage.backend == Backend::kSim) text += " (simulated device)";
  text += usage.pools.empty() ? ": nothing was allocated\n" : "\n";
  for (const CuAllocatorStats& pool : usage.pools) {
    text += PoolText(pool) + "\n" + LiveText(BlocksOf(pool, usage.live));
  }
  return text;
}

std::string FormatJson(const Usage& usage) {
  const auto pool = [&](const CuAllocatorStats& stats) {
    return PoolJson(stats, BlocksOf(stats, usage.live));
  };
  return Object({{"format", "1"},
                 {"backend", Quote(Name(usage.backend))},
                 {"pools", Array(usage.pools, pool)}}) +
         "\n";
}

void WriteReport(const Usage& usage, const std::string& destination) {
  const std::string report =
      destination.ends_with(".json") ? FormatJson(usage) : FormatText(usage);
  if (destination == "stdout") {
    std::cout << report << std::flush;
  } else if (destination == "stderr" ||
             !OutputFile(ExpandPath(destination), "the report").Write(report)) {
    std::cerr << report;
  }
}

std::string DescribeExhaustion(std::size_t bytes, const CuAllocatorStats& pool,
                               const std::vector<BlockInfo>& live) {
  std::string text = "out of memory: cannot allocate " + FormatBytes(bytes) +
                     " (" + to_string(bytes) + " bytes) of " + Name(pool.kind) +
                     " memory on device " + to_string(pool.device) + ", with " +
                     FormatBytes(pool.in_use_bytes) + " in use, " +
                     FormatBytes(pool.held_bytes) + " held";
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
  return text + " Try " + Advice(bytes, pool) + ".";
}

}  // namespace cucache::detail
