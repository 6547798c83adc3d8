// Takes OpenBLAS's place in a pack. The matrix library is linked to that, which
// is 35 MiB, but on a GPU it never calls it.
#include <cstdio>
#include <cstdlib>

#define NOT_PACKED(name)                                               \
  extern "C" void name() {                                             \
    std::fputs(#name ": a gpu-check pack has no host BLAS\n", stderr); \
    std::abort();                                                      \
  }

NOT_PACKED(cblas_sgemm)
NOT_PACKED(cblas_dgemm)
NOT_PACKED(cblas_sgemv)
NOT_PACKED(cblas_dgemv)
NOT_PACKED(cblas_sger)
NOT_PACKED(cblas_dger)
