// Marks what the shared libraries export; everything else is hidden.
#pragma once

#include "cucache/version.h"

// The C interface keeps its names and layouts from release to release.
#define CUCACHE_C_API __attribute__((visibility("default")))

// The C++ interface does not, so the release is part of each of its symbols.
// The loader then refuses a program that was compiled for another, which would
// otherwise be corrupted. A class has this on its first declaration too.
#define CUCACHE_API __attribute__((visibility("default"), abi_tag("v0_2")))

// nvcc loses that tag from a template that is declared before it is defined.
// Such a one has CUCACHE_C_API, in an inline namespace of this name.
#define CUCACHE_RELEASE v0_2
