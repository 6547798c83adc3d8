// A graph is built node by node, nested, cloned and changed, and owns an
// object.
#include <unistd.h>

#include <atomic>

#include "test/programs/common.h"

int main() {
  constexpr size_t kSize = 4096;
  static std::atomic<int> destroyed = 0;
  Clutter();
  char* halves = NewBlock(kSize);
  char* joined = NewBlock(kSize);

  cudaGraph_t inner = nullptr;
  cudaGraphNode_t fills[2] = {};
  cudaGraphNode_t copy = nullptr;
  CUDA(cudaGraphCreate(&inner, 0));
  cudaMemsetParams fill{halves, 0, 0x07060504, 4, kSize / 8, 1};
  CUDA(cudaGraphAddMemsetNode(&fills[0], inner, nullptr, 0, &fill));
  fill = {halves + kSize / 2, 0, 9, 1, kSize / 2, 1};
  CUDA(cudaGraphAddMemsetNode(&fills[1], inner, nullptr, 0, &fill));
  CUDA(cudaGraphAddMemcpyNode1D(&copy, inner, fills, 2, joined, halves, kSize,
                                cudaMemcpyDefault));
  size_t roots = 0;
  CUDA(cudaGraphGetRootNodes(inner, nullptr, &roots));
  REQUIRE(roots == 2);

  cudaUserObject_t object = nullptr;
  CUDA(cudaUserObjectCreate(
      &object, &destroyed, [](void*) { ++destroyed; }, 1,
      cudaUserObjectNoDestructorSync));
  CUDA(cudaGraphRetainUserObject(inner, object, 1, cudaGraphUserObjectMove));

  cudaGraph_t outer = nullptr;
  cudaGraphNode_t child = nullptr;
  cudaGraphExec_t nested = nullptr;
  CUDA(cudaGraphCreate(&outer, 0));
  CUDA(cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, inner));
  CUDA(cudaGraphInstantiate(&nested, outer, 0));

  cudaGraph_t clone = nullptr;
  cudaGraphNode_t cloned_fill = nullptr;
  cudaGraphExec_t changed = nullptr;
  CUDA(cudaGraphClone(&clone, inner));
  CUDA(cudaGraphNodeFindInClone(&cloned_fill, fills[1], clone));
  CUDA(cudaGraphInstantiate(&changed, clone, 0));
  fill.value = 11;
  CUDA(cudaGraphExecMemsetNodeSetParams(changed, cloned_fill, &fill));
  cudaGraphExecUpdateResultInfo update{};
  REQUIRE(cudaGraphExecUpdate(nested, clone, &update) ==
          cudaErrorGraphExecUpdateFailure);
  CUDA(cudaGraphDestroy(inner));
  CUDA(cudaGraphDestroy(outer));
  CUDA(cudaGraphDestroy(clone));

  cudaStream_t stream = NewStream();
  CUDA(cudaGraphLaunch(changed, stream));
  ExpectByte("changed", joined + kSize - 1, 11);
  CUDA(cudaGraphExecDestroy(changed));
  REQUIRE(destroyed == 0);
  CUDA(cudaGraphLaunch(nested, stream));
  CUDA(cudaGraphExecDestroy(nested));
  ExpectByte("nested, from one branch", joined + 2, 6);
  ExpectByte("nested, from the other", joined + kSize - 1, 9);
  // On a GPU the destructor runs on a thread of CUDA's.
  for (int tries = 0; destroyed == 0 && tries < 10000; ++tries) usleep(1000);
  REQUIRE(destroyed == 1);
}
