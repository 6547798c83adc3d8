// Who is in the race. docs/benchmarks.md describes each.
#include <dlfcn.h>

#include <stdexcept>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/built_in_peers.h"
#include "bench/allocator/ways_in.h"

namespace bench {
namespace {

void EnterCucache(std::vector<Entry>& entries) {
  using cucache::FreeMode;
  using enum cucache::Source;
  using enum CucacheOnStreams::Naming;
  const cucache::CuAllocatorOptions plain = DefaultOptions();
  cucache::CuAllocatorOptions promised = plain;
  promised.long_lived_streams = true;
  cucache::CuAllocatorOptions overlap = promised;  // As it runs in PyTorch.
  overlap.prefer = cucache::Prefer::kOverlap;
  overlap.keep_to_stream = true;
  entries.insert(
      entries.end(),
      {EnterOnStream("cucache-Stream", plain),
       Enter<CucacheOnStreams>("cucache-legacy", kLegacy, plain),
       Enter<CucacheOnStreams>("cucache-raw", kRaw, plain),
       Enter<CucacheOnStreams>("cucache-raw-promised", kRaw, promised),
       Enter<CucacheStreamless>("cucache-streamless"),
       Enter<CucacheDropIn>("cucache-drop-in", FreeMode::kDefault),
       Enter<CucacheDropIn>("cucache-drop-in-deferred", FreeMode::kDeferred),
       EnterOnStream("cucache-mapped", DefaultOptions(kMapped)),
       Enter<CucacheOnStreams>("cucache-overlap", kRaw, overlap),
       EnterOnStream("cucache-direct", DefaultOptions(kDirect))});
}

void EnterModule(const std::string& path, std::vector<Entry>& entries) {
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* enter = module ? dlsym(module, "cucache_bench_enter") : nullptr;
  if (enter == nullptr) throw std::runtime_error(dlerror());
  reinterpret_cast<decltype(&cucache_bench_enter)>(enter)(entries);
}

}  // namespace

std::vector<Entry> Contestants(const std::vector<std::string>& modules) {
  std::vector<Entry> entries;
  EnterCucache(entries);
  entries.push_back(Enter<NoCache>("no-cache"));
  entries.push_back(Enter<Cub>("cub"));
  // The stand-in has no pool behind it.
  if (!Simulated()) entries.push_back(Enter<MallocAsync>("cudaMallocAsync"));
  for (const std::string& path : modules) EnterModule(path, entries);
  return entries;
}

}  // namespace bench
