// Calls the allocator as Kaldi's CuDevice does. It is compiled, like Kaldi, for
// per-thread default streams.
#include "../check.h"
#include "cudamatrix/cu-allocator.h"

namespace kaldi {
namespace {

constexpr size_t kBytes = 1 << 20;

template <typename Call>
bool IsFatal(Call call) {
  try {
    call();
  } catch (const KaldiFatalError&) {
    return true;
  }
  return false;
}

void As2015() {
  CuAllocatorOptions opts;
  opts.memory_factor = 1.5;
  CuMemoryAllocator allocator(opts);
  size_t pitch = 0;
  void* matrix = allocator.MallocPitch(1000, 1024, &pitch);
  CHECK(cucache::GetStats().memory_factor == 1.5);
  const size_t held = allocator.MemoryAllocated();
  CHECK(held - allocator.MemoryCached() == pitch * 1024);
  allocator.Free(matrix);
  CHECK(allocator.MemoryCached() == held);
  CHECK(allocator.MaxMemoryAllocated() == held);
  CHECK(IsFatal([&] { allocator.Free(matrix); }));
  opts.delete_factor = 0.6;
  CHECK(IsFatal([&] { opts.Check(); }));
}

void UseAndFree(void** used) {
  *used = g_cuda_allocator.MallocLocking(kBytes);
  CHECK(cudaMemsetAsync(*used, 0, kBytes) == cudaSuccess);
  g_cuda_allocator.FreeLocking(*used);
}

void AsToday() {
  OptionsItf po;
  RegisterCuAllocatorOptions(&po);
  CHECK(*po.bools.at("cuda-cache-memory"));
  *po.floats.at("cuda-memory-proportion") = 0.25;
  g_cuda_allocator.SetOptions(g_allocator_options);
  int64 free = 0;
  CHECK(GetFreeGpuMemory(&free, nullptr).find("free:") == 0);

  void* block = g_cuda_allocator.Malloc(1000);
  CHECK(g_cuda_allocator.GetAllocatedMemory() == 1024);
  CHECK(g_cuda_allocator.MemoryAllocated() >= static_cast<size_t>(free) / 4);
  g_cuda_allocator.Free(block);
  CHECK(g_cuda_allocator.GetMaxAllocatedMemory() == 1024);
  CHECK(IsFatal([] { g_cuda_allocator.Malloc(size_t{1} << 42); }));
}

// With room for one block, each thread gets the one that another's stream is
// still writing.
void FromThreads() {
  cucache::CuAllocatorOptions tight = cucache::DefaultAllocator().options();
  tight.initial_reservation = 0;
  tight.source = cucache::Source::kDirect;
  tight.limit = kBytes;
  cucache::DefaultAllocator().SetOptions(tight);
  void* used[3];
  UseAndFree(&used[0]);
  std::thread(UseAndFree, &used[1]).join();
  UseAndFree(&used[2]);
  CHECK(used[0] == used[1] && used[1] == used[2]);
}

}  // namespace
}  // namespace kaldi

int main() {
  kaldi::As2015();
  kaldi::AsToday();
  kaldi::FromThreads();
  kaldi::g_cuda_allocator.PrintMemoryUsage();
}
