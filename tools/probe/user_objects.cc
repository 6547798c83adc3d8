// When a graph lets go of a user object, which is when its memory is reused.
#include <atomic>
#include <chrono>
#include <thread>

#include "tools/probe/probe.h"

namespace probe {
namespace {

// An object that is given to the graph of a capture while that is open.
class Witness {
 public:
  explicit Witness(cudaStream_t capturing) {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    cudaUserObject_t object = nullptr;
    Must(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph));
    Must(cudaUserObjectCreate(
        &object, gone_,
        [](void* gone) { *static_cast<std::atomic<bool>*>(gone) = true; }, 1,
        cudaUserObjectNoDestructorSync));
    Must(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  }

  // Its destructor runs on a thread of CUDA's, and so is given some time.
  bool Gone() const {
    for (int i = 0; i < 50 && !*gone_; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return *gone_;
  }

 private:
  std::atomic<bool>* gone_ = new std::atomic<bool>(false);  // May outlive this.
};

void LifeOfAGraph() {
  static std::atomic<bool> may_finish = false;
  cudaStream_t stream = NewStream();
  cudaGraph_t graph = nullptr;
  cudaGraph_t clone = nullptr;
  cudaGraphExec_t executable = nullptr;
  Must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const Witness witness(stream);
  Must(cudaLaunchHostFunc(
      stream,
      [](void*) {
        for (int i = 0; i < 2000 && !may_finish; ++i) {
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      },
      nullptr));
  Print("user_object_capture_end", cudaStreamEndCapture(stream, &graph));
  Print("user_object_kept_by_graph", !witness.Gone());
  Must(cudaGraphClone(&clone, graph));
  Must(cudaGraphDestroy(graph));
  Print("user_object_kept_by_clone", !witness.Gone());
  Must(cudaGraphInstantiate(&executable, clone, 0));
  Must(cudaGraphDestroy(clone));
  Print("user_object_kept_by_executable", !witness.Gone());
  Must(cudaGraphLaunch(executable, stream));
  Must(cudaGraphExecDestroy(executable));
  Print("user_object_kept_by_launch", !witness.Gone());
  may_finish = true;
  Must(cudaDeviceSynchronize());
  Print("user_object_goes_after_launch", witness.Gone());
}

void RuinedCapture() {
  cudaStream_t stream = NewStream();
  cudaGraph_t graph = nullptr;
  Must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const Witness witness(stream);
  cudaStreamSynchronize(stream);
  cudaStreamEndCapture(stream, &graph);
  Print("user_object_goes_with_ruined_capture", witness.Gone());
}

}  // namespace

void AskAboutUserObjects() {
  Isolated("user_object", LifeOfAGraph);
  Isolated("user_object_ruined", RuinedCapture);
}

}  // namespace probe
