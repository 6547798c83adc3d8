// Who is in the race. docs/benchmarks.md describes each.
#include <dlfcn.h>

#include <stdexcept>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/ways_in.h"

namespace bench {
namespace {

void EnterCucache(std::vector<Entry>& entries) {
  using cucache::FreeMode;
  using enum cucache::Source;
  const cucache::CuAllocatorOptions plain = Cucache::Options();
  cucache::CuAllocatorOptions tight = Cucache::Options(kMapped);
  tight.memory_factor = 1.02;
  cucache::CuAllocatorOptions promised = plain;
  promised.long_lived_streams = true;
  entries.insert(
      entries.end(),
      {Enter<Cucache>("cucache-segments", plain),
       Enter<Cucache>("cucache-mapped", Cucache::Options(kMapped)),
       Enter<Cucache>("cucache-mapped-1.02", tight),
       Enter<Cucache>("cucache-direct", Cucache::Options(kDirect)),
       Enter<CucacheOn<cucache::Stream>>("cucache-via-Stream", plain),
       Enter<CucacheOn<RawStream>>("cucache-via-raw", plain),
       Enter<CucacheOn<RawStream>>("cucache-via-raw-promised", promised),
       Enter<CucacheFromC>("cucache-via-c-wait", FreeMode::kWait),
       Enter<CucacheFromC>("cucache-via-c-deferred", FreeMode::kDeferred),
       Enter<CucacheFromC>("cucache-via-c-async", FreeMode::kAsync)});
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
