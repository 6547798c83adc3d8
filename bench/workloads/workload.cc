#include "bench/workloads/workload.h"

#include <algorithm>
#include <filesystem>

#include "cucache/driver.h"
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

// `size` gives the bytes that a block counts for.
template <typename Size>
std::size_t Peak(const Workload& workload, Size size) {
  const Lag lag = workload.pinned ? workload.lag : Lag{1, 0};
  std::size_t now = 0;
  std::size_t peak = 0;
  std::size_t finished = 0;
  for (std::size_t i = 0; i < workload.ops.size(); ++i) {
    if (workload.ops[i].rows == 0) continue;
    const std::size_t batch = i / lag.batch_ops;
    for (; finished / lag.batch_ops + lag.batches_in_flight < batch;
         ++finished) {
      const Op& op = workload.ops[finished];
      if (op.rows == 0) now -= size(op.bytes);
    }
    peak = std::max(peak, now += size(workload.ops[i].bytes));
  }
  return peak;
}

}  // namespace

std::vector<std::string> TracesIn(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const std::filesystem::path& path = file.path();
    if (file.is_regular_file() && path.extension() != ".md" &&
        path.filename() != "peaks.csv") {
      paths.push_back(path);
    }
  }
  if (paths.empty()) throw cucache::InvalidArgument(folder + " has no traces");
  std::ranges::sort(paths);
  return paths;
}

Workload LoadWorkload(const std::string& path, std::size_t max_ops) {
  const trace::Trace from = trace::LoadTrace(path);
  const int pool = FullestPool(from);
  if (pool < 0) {
    throw cucache::InvalidArgument(from.name + ": no device memory is used");
  }
  Workload workload;
  workload.name = ShortName(from.name);
  workload.slots = from.slots;
  workload.streams = from.stream_devices.size();
  workload.notes = from.warnings;
  std::uint32_t thread = 0;
  for (const trace::Event& event : from.events) {
    if (workload.ops.size() == max_ops) break;
    if (event.pool != pool || event.live_bytes() == 0 ||
        (event.op != trace::Op::kAlloc && event.op != trace::Op::kFree)) {
      continue;
    }
    if (workload.turns.empty() || event.thread != thread) {
      thread = event.thread;
      workload.turns.push_back({.thread = static_cast<int>(thread)});
    }
    workload.alignment = std::max(workload.alignment, event.alignment());
    workload.ops.push_back(
        {.bytes = event.rows > 1 ? event.live_bytes() : event.bytes,
         .row_bytes = event.bytes,
         .rows = event.op == trace::Op::kAlloc ? event.rows : 0,
         .slot = event.slot,
         .stream = event.stream < workload.streams ? event.stream : 0});
    workload.turns.back().end = workload.ops.size();
  }
  workload.peak_live_bytes = PeakLiveBytes(workload);
  workload.capacity = std::max(kDefaultCapacity, 3 * workload.peak_live_bytes);
  if (from.pools.size() > 1) {
    workload.notes.push_back("Only device memory on device " +
                             std::to_string(from.pools[pool].device) +
                             " is replayed.");
  }
  return workload;
}

std::size_t PeakLiveBytes(const Workload& workload) {
  return Peak(workload,
              [](std::size_t bytes) { return trace::LiveBytes(bytes, 1); });
}

std::size_t PeakPlainBytes(const Workload& workload) {
  return Peak(workload, cucache::DriverFootprint);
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
