#include "bench/allocator/workload.h"

#include <algorithm>
#include <filesystem>

#include "cucache/error.h"
#include "trace/read/load.h"

namespace bench {
namespace {

namespace trace = cucache::trace;

std::string ShortName(const std::string& file) {
  std::filesystem::path name = std::filesystem::path(file).filename();
  if (name.extension() == ".gz") name = name.stem();
  return name.stem();
}

// -1 if the trace has no device memory.
int FullestPool(const trace::Trace& from) {
  int fullest = -1;
  std::uint64_t most = 0;
  for (int i = 0; i < std::ssize(from.pools); ++i) {
    const trace::TracePool& pool = from.pools[i];
    if (pool.kind == cucache::MemoryKind::kDevice &&
        pool.peak_live_bytes > most) {
      most = pool.peak_live_bytes;
      fullest = i;
    }
  }
  return fullest;
}

}  // namespace

Workload LoadWorkload(const std::string& path, std::size_t max_ops) {
  const trace::Trace from = trace::LoadTrace(path);
  const int pool = FullestPool(from);
  if (pool < 0) {
    throw cucache::InvalidArgument(from.name + ": no device memory is used");
  }
  Workload workload;
  workload.name = ShortName(from.name);
  workload.slots = from.slots;
  workload.notes = from.warnings;
  std::size_t live = 0;
  bool simplified = false;
  for (const trace::Event& event : from.events) {
    if (event.pool != pool || event.live_bytes() == 0) continue;
    simplified |= event.stream != trace::kDefaultStream || event.thread != 0 ||
                  (1U << event.alignment_log2) > cucache::kMinAlignment;
    if (event.op == trace::Op::kUse) continue;
    if (workload.ops.size() == max_ops) break;
    const bool alloc = event.op == trace::Op::kAlloc;
    workload.ops.push_back(
        {.bytes = event.rows > 1 ? event.live_bytes() : event.bytes,
         .row_bytes = event.bytes,
         .rows = alloc ? event.rows : 0,
         .slot = event.slot});
    live = alloc ? live + event.live_bytes() : live - event.live_bytes();
    workload.peak_live_bytes = std::max(workload.peak_live_bytes, live);
  }
  if (from.pools.size() > 1) {
    workload.notes.push_back("Only device memory on device " +
                             std::to_string(from.pools[pool].device) +
                             " is replayed.");
  }
  if (simplified) {
    workload.notes.emplace_back(
        "Its streams, threads and alignments are ignored.");
  }
  return workload;
}

std::vector<Op> ClosingFrees(std::span<const Op> ops, std::size_t slots) {
  std::vector<Op> frees(slots);
  for (const Op& op : ops) frees[op.slot] = op;
  std::erase_if(frees, [](const Op& op) { return op.rows == 0; });
  for (Op& op : frees) op.rows = 0;
  return frees;
}

Workload Closed(Workload workload) {
  const std::vector<Op> frees = ClosingFrees(workload.ops, workload.slots);
  workload.ops.insert(workload.ops.end(), frees.begin(), frees.end());
  return workload;
}

}  // namespace bench
