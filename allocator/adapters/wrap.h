// What the link wrapper of the first release calls. Programs that were linked
// with it still do, so these stay exported.
#pragma once

#include "cucache/cucache.h"

namespace cucache::detail {

// From now on failures are written to stderr.
CUCACHE_API void ExplainFailures() noexcept;

// cucacheFree, or `foreign` for null and for memory that is not ours.
CUCACHE_API cucacheError_t FreeOrForward(void* pointer,
                                         cucacheError_t (*foreign)(void*));

}  // namespace cucache::detail
