// What intercept_streams.cc knows of an unchanged program's graph captures.
#pragma once

namespace cucache::detail {

// Whether one of them makes CUDA refuse this thread a cudaMalloc.
bool CaptureForbidsAllocation();

}  // namespace cucache::detail
