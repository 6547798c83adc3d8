// The seam between the library and a grid: CUDA's (launch.cu), or the one that
// the tests emulate.
#pragma once

#include "cucache/types.h"
#include "kernels/elements.h"
#include "kernels/fold.h"
#include "kernels/map.h"
#include "kernels/rearrange.h"

namespace cucache::detail {

// Queues a kernel of at least one tile on a stream of the current device.
template <class Kernel>
Status Launch(const Kernel& kernel, StreamHandle stream);

// For the file that defines Launch: every kernel that the library uses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CUCACHE_INSTANTIATE_KERNELS(Real)             \
  CUCACHE_KERNEL(MapKernel<Constant<Real>>);          \
  CUCACHE_KERNEL(MapKernel<Uniform<Real>>);           \
  CUCACHE_KERNEL(MapKernel<Gaussian<Real>>);          \
  CUCACHE_KERNEL(MapKernel<Convert<Real, float>>);    \
  CUCACHE_KERNEL(MapKernel<Convert<Real, double>>);   \
  CUCACHE_KERNEL(MapKernel<Plus<Real>>);              \
  CUCACHE_KERNEL(MapKernel<Times<Real>>);             \
  CUCACHE_KERNEL(MapKernel<Reciprocal<Real>>);        \
  CUCACHE_KERNEL(MapKernel<Power<Real>>);             \
  CUCACHE_KERNEL(MapKernel<Clamp<Real>>);             \
  CUCACHE_KERNEL(MapKernel<Step<Real>>);              \
  CUCACHE_KERNEL(MapKernel<Exponential<Real>>);       \
  CUCACHE_KERNEL(MapKernel<Logarithm<Real>>);         \
  CUCACHE_KERNEL(MapKernel<Logistic<Real>>);          \
  CUCACHE_KERNEL(MapKernel<HyperbolicTangent<Real>>); \
  CUCACHE_KERNEL(MapKernel<WeightedSum<Real>>);       \
  CUCACHE_KERNEL(MapKernel<Product<Real>>);           \
  CUCACHE_KERNEL(MapKernel<Quotient<Real>>);          \
  CUCACHE_KERNEL(MapKernel<AddProduct<Real>>);        \
  CUCACHE_KERNEL(MapKernel<LogisticSlope<Real>>);     \
  CUCACHE_KERNEL(MapKernel<TanhSlope<Real>>);         \
  CUCACHE_KERNEL(MapKernel<SoftmaxSlope<Real>>);      \
  CUCACHE_KERNEL(MapKernel<LogSoftmaxSlope<Real>>);   \
  CUCACHE_KERNEL(RowFoldKernel<SumFold, Real>);       \
  CUCACHE_KERNEL(RowFoldKernel<DotFold, Real>);       \
  CUCACHE_KERNEL(RowFoldKernel<MaxFold, Real>);       \
  CUCACHE_KERNEL(RowFoldKernel<MinFold, Real>);       \
  CUCACHE_KERNEL(ColumnSumKernel<SumFold, Real>);     \
  CUCACHE_KERNEL(ColumnSumKernel<DotFold, Real>);     \
  CUCACHE_KERNEL(SoftmaxKernel<Real>);                \
  CUCACHE_KERNEL(TransposeKernel<Real, float>);       \
  CUCACHE_KERNEL(TransposeKernel<Real, double>);      \
  CUCACHE_KERNEL(GatherKernel<Real>)
// NOLINTEND(bugprone-macro-parentheses)
#define CUCACHE_KERNEL(...) \
  template Status Launch(const __VA_ARGS__&, StreamHandle)

}  // namespace cucache::detail
