// What libcucache exports for libcucache-wrap, which is linked into programs
// and so keeps no state of its own.
#pragma once

#include "cucache/cucache.h"

namespace cucache::detail {

// From now on failures are written to stderr, since a program that has never
// heard of cucache will not ask for their cause.
CUCACHE_API void ExplainFailures() noexcept;

// cucacheFree, or `foreign` for null and for memory that is not ours.
CUCACHE_API cucacheError_t FreeOrForward(void* pointer,
                                         cucacheError_t (*foreign)(void*));

}  // namespace cucache::detail
