// What `cucache run` and its preload library agree on.
#pragma once

namespace cucache::detail {

// Each lies in the other's folder: in a build, a prefix and a Python wheel.
inline constexpr char kPreloadLibrary[] = "libcucache-preload.so";
inline constexpr char kMainLibrary[] = "libcucache.so.0";

// Names a memory file, to which each process adds one byte at its first
// allocation. That is how the command knows whether it had any effect.
inline constexpr char kTallyVariable[] = "CUCACHE_RUN_TALLY";

}  // namespace cucache::detail
