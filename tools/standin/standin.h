// Controls for the stand-in libcudart: CUDA's C interface over a Simulator.
//
//   exe = executable(..., dependencies: [cucache_dep, standin_dep, test_dep])
//   test('name', exe, env: standin_env, depends: standin_lib)
//
//   TEST_CASE("...") {
//     if (!standin::Present()) return;  // The real libcudart: a GPU run.
//     cucache::Simulator& sim = standin::Reset({.devices = 2});
//     cucache::CuMemoryAllocator allocator;  // The shipped CUDA driver.
//     void* p = allocator.Malloc(256);
//     sim.Launch(0, cudaStreamPerThread, {sim.Writes(p, 256)});  // Stays busy.
//     allocator.Free(p);
//     CHECK(sim.Calls(cucache::Simulator::Call::kAllocate) == 1);
//     CHECK(sim.DescribeViolations() == "");
//   }
//
// Programs link to the toolkit's libcudart, and LD_LIBRARY_PATH picks the
// stand-in. Streams, events and pointers are the same to CUDA and to the
// Simulator. Until a Reset, the environment configures it:
//
//   CUCACHE_SIM_DEVICES, CUCACHE_SIM_CAPACITY, CUCACHE_SIM_PRICES and
//   CUCACHE_SIM_PRICE_SCALE    as for the simulated backend
//   CUCACHE_STANDIN_TIMING=1   calls return at once, and nothing is checked
//   CUCACHE_STANDIN_ERROR=35   every call gives this error: no driver, say
//   CUCACHE_STANDIN_FREE_WAITS=1   cudaFree waits instead of faulting if busy
//   CUCACHE_STANDIN_STRICT=1   exit with status 70 if a violation is left at
//                              exit, or CUDA is called after its teardown
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <functional>
#include <stdexcept>

#include "cucache/simulator.h"

namespace standin {

// A launch of an nvcc-compiled kernel, whose code cannot run here.
struct KernelLaunch {
  const char* name;  // Mangled.
  unsigned grid[3];
  unsigned block[3];
  void** arguments;
  int device;
  cucache::StreamHandle stream;
};
using KernelHook = std::function<cucache::Status(const KernelLaunch&)>;

struct Control {
  cucache::Simulator& (*device)();
  cucache::Simulator& (*reset)(const cucache::SimulatorOptions&);
  void (*set_kernel_hook)(KernelHook);
  std::uint64_t (*refused_calls)();
};

inline const Control* FindControl() {
  return static_cast<const Control*>(
      dlsym(RTLD_DEFAULT, "cucache_standin_control"));
}

inline bool Present() { return FindControl() != nullptr; }

inline const Control& GetControl() {
  if (const Control* control = FindControl()) return *control;
  throw std::logic_error("the stand-in libcudart is not on LD_LIBRARY_PATH");
}

// The simulator behind CUDA.
inline cucache::Simulator& Device() { return GetControl().device(); }

// Replaces it with a new one, and clears this thread's last error. No other
// thread may be using CUDA, and whatever the old one gave out is gone.
inline cucache::Simulator& Reset(
    const cucache::SimulatorOptions& options = {}) {
  return GetControl().reset(options);
}

// By default a kernel is queued and touches nothing. A hook takes its place,
// and will usually call Device().Launch. Reset removes it.
inline void SetKernelHook(KernelHook hook) {
  GetControl().set_kernel_hook(std::move(hook));
}

// The calls that came in a forked child, or after CUDA's teardown at exit.
inline std::uint64_t RefusedCalls() { return GetControl().refused_calls(); }

}  // namespace standin
