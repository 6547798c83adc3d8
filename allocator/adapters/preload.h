// What `cucache run` and its preload library agree on.
#pragma once

namespace cucache::detail {

// Each lies in the other's folder: in a build, a prefix and a Python wheel.
inline constexpr char kPreloadLibrary[] = "libcucache-preload.so";
inline constexpr char kMainLibrary[] = "libcucache.so.0";

// The library that holds PyTorch's allocator. A cache beneath that one would
// only keep what it had meant to give back.
inline constexpr char kTorchLibrary[] = "libc10_cuda.so";

// Names a memory file, to which each process appends words that end in a null
// byte: the paths of the files that it has loaded, and kServed if cucache
// serves it.
inline constexpr char kTallyVariable[] = "CUCACHE_RUN_TALLY";
inline constexpr char kServed[] = "served";

}  // namespace cucache::detail
