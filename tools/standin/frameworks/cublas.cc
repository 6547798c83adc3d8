// Preloaded in front of cuBLAS, so that real models can train over the
// stand-in. Like its kernels, these matrix products compute nothing. A function
// declares only the parameters that it reads, which C's calling convention
// allows.
#include <cstddef>

namespace {

int the_only_object;

// The layout of cublasLtMatmulHeuristicResult_t.
struct Heuristic {
  unsigned long long algorithm[8];
  std::size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

}  // namespace

#define CUBLAS_CREATES(name)    \
  int name(void** object) {     \
    *object = &the_only_object; \
    return 0;                   \
  }
#define CUBLAS_GIVES_DEFAULT(name) \
  int name(void*, int* mode) {     \
    *mode = 0;                     \
    return 0;                      \
  }
#define CUBLAS_DOES_NOTHING(name) \
  int name() { return 0; }

extern "C" {

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*,
                                   void*, int, Heuristic* best, int* found) {
  *best = {};
  *found = 1;
  return 0;
}

CUBLAS_CREATES(cublasCreate_v2)
CUBLAS_CREATES(cublasLtMatmulDescCreate)
CUBLAS_CREATES(cublasLtMatmulPreferenceCreate)
CUBLAS_CREATES(cublasLtMatrixLayoutCreate)

CUBLAS_GIVES_DEFAULT(cublasGetMathMode)
CUBLAS_GIVES_DEFAULT(cublasGetPointerMode_v2)

CUBLAS_DOES_NOTHING(cublasDestroy_v2)
CUBLAS_DOES_NOTHING(cublasDgemmStridedBatched)
CUBLAS_DOES_NOTHING(cublasDgemm_v2)
CUBLAS_DOES_NOTHING(cublasGemmEx)
CUBLAS_DOES_NOTHING(cublasGemmStridedBatchedEx)
CUBLAS_DOES_NOTHING(cublasLtMatmul)
CUBLAS_DOES_NOTHING(cublasLtMatmulDescDestroy)
CUBLAS_DOES_NOTHING(cublasLtMatmulDescSetAttribute)
CUBLAS_DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
CUBLAS_DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
CUBLAS_DOES_NOTHING(cublasLtMatrixLayoutDestroy)
CUBLAS_DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)
CUBLAS_DOES_NOTHING(cublasSdot_v2)
CUBLAS_DOES_NOTHING(cublasSetMathMode)
CUBLAS_DOES_NOTHING(cublasSetPointerMode_v2)
CUBLAS_DOES_NOTHING(cublasSetSmCountTarget)
CUBLAS_DOES_NOTHING(cublasSetStream_v2)
CUBLAS_DOES_NOTHING(cublasSetWorkspace_v2)
CUBLAS_DOES_NOTHING(cublasSgemmEx)
CUBLAS_DOES_NOTHING(cublasSgemmStridedBatched)
CUBLAS_DOES_NOTHING(cublasSgemm_v2)
CUBLAS_DOES_NOTHING(cublasSgemv_v2)

}  // extern "C"
