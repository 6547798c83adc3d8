#pragma once

#include "test/hazards/rig.h"

namespace hazards {

class Graph {
 public:
  // Begins the capture.
  explicit Graph(const User& user,
                 cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal)
      : stream_(user.handle()) {
    CUDA_OK(cudaStreamBeginCapture(stream_, mode));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
  }

  // Fails the test if the capture was ruined.
  void End() {
    cudaGraph_t graph = nullptr;
    CUDA_OK(cudaStreamEndCapture(stream_, &graph));
    CUDA_OK(cudaGraphInstantiateWithFlags(&executable_, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
  }
  // Ends it too, and returns whether it was.
  bool Ruined() {
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) {
      CUDA_OK(cudaGraphDestroy(graph));
      return false;
    }
    return cudaGetLastError() == cudaErrorStreamCaptureInvalidated;
  }
  void Launch(const User& user) {
    CUDA_OK(cudaGraphLaunch(executable_, user.handle()));
  }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace hazards
