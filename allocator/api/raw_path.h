// The paths of Malloc and Free for a cudaStream_t. A handle proves nothing, so
// each call asks CUDA about it, but otherwise does little more than on a
// Stream. They serve the pool that this thread last used with such a handle,
// and leave all else, captures included, to the engine.
#pragma once

#include "api/engine.h"

namespace cucache::detail {

// `request` is for device memory at the usual alignment, on a stream of
// Form::kRaw.
void* AllocateOnHandle(Engine& engine, const Request& request,
                       std::size_t* pitch);
void FreeOnHandle(Engine& engine, void* pointer, StreamHandle stream);

}  // namespace cucache::detail
