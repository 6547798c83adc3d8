// The part of cuBLAS that the library calls, on the simulated device. It
// refuses whatever the manual forbids, and also what this library promises not
// to do: use a handle on another device, or multiply with no workspace.
#include <cublas_v2.h>

#include <algorithm>
#include <atomic>

#include "test/matrix/emulated_grid.h"

struct cublasContext {
  int device = cucache::test::CurrentDevice();
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

namespace {

using cucache::test::Declare;

std::atomic<int> live_handles{0};

// A column-major matrix, as it is stored, and whether it is read transposed.
template <class T>
struct Matrix {
  T* data;
  int rows, cols, ld;
  bool trans = false;

  // One whose op() is `rows` x `cols`.
  static Matrix Of(T* data, int rows, int cols, int ld, cublasOperation_t op) {
    if (op == CUBLAS_OP_N) return {data, rows, cols, ld};
    return {data, cols, rows, ld, true};
  }
  bool Valid() const {
    return rows >= 0 && cols >= 0 && ld >= std::max(1, rows);
  }
  T& operator()(std::int64_t r, std::int64_t c) const {
    return trans ? data[r * ld + c] : data[c * ld + r];
  }
};

template <class T>
cublasStatus_t Gemm(cublasHandle_t handle, Matrix<const T> a, Matrix<const T> b,
                    int k, T alpha, T beta, Matrix<T> c) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!a.Valid() || !b.Valid() || !c.Valid() || handle->workspace == nullptr ||
      handle->device != cucache::test::CurrentDevice()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  cucache::test::Uses uses{{handle->workspace, handle->workspace_bytes, true}};
  Declare(&uses, a.data, a.cols, a.rows, a.ld);
  Declare(&uses, b.data, b.cols, b.rows, b.ld);
  Declare(&uses, c.data, c.cols, c.rows, c.ld, true);
  const cucache::Status status = standin::Device().Launch(
      handle->device, handle->stream, std::move(uses), [=] {
        for (int j = 0; j < c.cols; ++j) {
          for (int i = 0; i < c.rows; ++i) {
            T sum = 0;
            for (int x = 0; x < k; ++x) sum += a(i, x) * b(x, j);
            c(i, j) = beta == 0 ? alpha * sum : alpha * sum + beta * c(i, j);
          }
        }
      });
  return status == cucache::Status::kSuccess ? CUBLAS_STATUS_SUCCESS
                                             : CUBLAS_STATUS_EXECUTION_FAILED;
}

// A vector is one row, with its increment for a leading dimension.
template <class T>
Matrix<T> Row(T* data, int size, int increment, bool trans = false) {
  return {data, 1, size, increment, trans};
}

}  // namespace

int cucache::test::LiveBlasHandles() { return live_handles; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  // The real one takes memory of its own from the device.
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  standin::Device().MemoryInfo(cucache::test::CurrentDevice(), &free_bytes,
                               &total_bytes);
  if (free_bytes < cucache::test::kBlasHandleBytes) {
    return CUBLAS_STATUS_ALLOC_FAILED;
  }
  *handle = new cublasContext;
  ++live_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  standin::Device().SynchronizeDevice(handle->device);
  delete handle;
  --live_handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->workspace = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "invalid value"
                                               : "execution failed";
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_PRODUCTS(T, gemm, gemv, ger)                                    \
  cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a,           \
                      cublasOperation_t op_b, int m, int n, int k,             \
                      const T* alpha, const T* a, int lda, const T* b,         \
                      int ldb, const T* beta, T* c, int ldc) {                 \
    return Gemm<T>(handle, Matrix<const T>::Of(a, m, k, lda, op_a),            \
                   Matrix<const T>::Of(b, k, n, ldb, op_b), k, *alpha, *beta,  \
                   {c, m, n, ldc});                                            \
  }                                                                            \
  /* As y^T = x^T op(A)^T. With no elements in A it does not even scale y. */  \
  cublasStatus_t gemv(cublasHandle_t handle, cublasOperation_t op, int m,      \
                      int n, const T* alpha, const T* a, int lda, const T* x,  \
                      int incx, const T* beta, T* y, int incy) {               \
    if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;                        \
    const bool plain = op == CUBLAS_OP_N;                                      \
    return Gemm<T>(handle, Row(x, plain ? n : m, incx), {a, m, n, lda, plain}, \
                   plain ? n : m, *alpha, *beta, Row(y, plain ? m : n, incy)); \
  }                                                                            \
  cublasStatus_t ger(cublasHandle_t handle, int m, int n, const T* alpha,      \
                     const T* x, int incx, const T* y, int incy, T* a,         \
                     int lda) {                                                \
    return Gemm<T>(handle, Row(x, m, incx, true), Row(y, n, incy), 1, *alpha,  \
                   1, {a, m, n, lda});                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_PRODUCTS(float, cublasSgemm, cublasSgemv, cublasSger)
DEFINE_PRODUCTS(double, cublasDgemm, cublasDgemv, cublasDger)
