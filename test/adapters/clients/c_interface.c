#include <cucache/cucache.h>

#include "check.h"

/* Captures a graph with a temporary of its own, and launches it. */
static void RunGraph(cudaStream_t stream, size_t bytes) {
  cucacheGraphPool_t pool;
  cucacheGraphScope_t scope;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  void* scratch;

  cucacheGraphPoolCreate(&pool);
  cucacheGraphScopeOpen(&scope, pool);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cucacheMallocAsync(&scratch, bytes, stream);
  cudaMemsetAsync(scratch, 0, bytes, stream);
  cucacheFreeAsync(scratch, stream);
  cudaStreamEndCapture(stream, &graph);
  cucacheGraphScopeClose(scope);

  CHECK(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
  CHECK(cudaGraphLaunch(executable, stream) == cudaSuccess);

  /* The graph will not be launched again. */
  cucacheGraphScopeRelease(scope);
  cucacheGraphPoolDestroy(pool);
}

int main(void) {
  const size_t bytes = 1 << 20;
  void *vector, *matrix, *scratch;
  size_t pitch;
  cudaStream_t stream;
  cucacheStats stats;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == 0);

  cudaError_t error = cucacheMalloc(&vector, bytes);
  if (error != cudaSuccess) puts(cucacheGetLastErrorMessage());
  cucacheMallocPitch(&matrix, &pitch, 300 * sizeof(float), 200);
  cucacheMallocAsync(&scratch, bytes, stream);

  CHECK(cudaMemset(vector, 0, bytes) == cudaSuccess);
  CHECK(cudaMemset2D(matrix, pitch, 0, 1200, 200) == cudaSuccess);
  CHECK(cudaMemsetAsync(scratch, 0, bytes, stream) == cudaSuccess);

  cucacheFreeAsync(scratch, stream);
  cucacheFree(matrix);
  cucacheFree(vector);

  RunGraph(stream, bytes);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(cucacheGetLastError() == cudaSuccess);
  CHECK(cucacheGetStats(&stats, -1, cucacheMemoryDevice) == cudaSuccess);
  CHECK(stats.peak_in_use_bytes == 2 * bytes + 200 * pitch);
  return 0;
}
