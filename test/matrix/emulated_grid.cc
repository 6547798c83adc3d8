// Takes the place of launch.cu: runs each kernel's GPU code, thread by thread,
// when the simulated stream reaches it.
#undef NDEBUG  // The kernels assert their alignment.

#include "test/matrix/emulated_grid.h"

#include <cstring>

#include "kernels/launch.h"
#include "test/matrix/operand.h"

namespace cucache::detail {
namespace {

using test::Declare;
using test::Uses;

[[maybe_unused]] const bool kAnnounced = test::grid_is_emulated = true;

template <class Function>
void Describe(const MapKernel<Function>& k, Uses* uses) {
  for (int i = 0; i < Function::kInputs; ++i) {
    const auto& [rows, step] = k.in[i];
    Declare(uses, rows.data, k.rows, step == 0 ? 1 : k.cols, rows.stride);
  }
  Declare(uses, k.out.data, k.rows, k.cols, k.out.stride, true);
}

template <class Fold, class Real>
void Describe(const Terms<Fold, Real>& t, Uses* uses) {
  Declare(uses, t.a.data, t.rows, t.cols, t.a.stride);
  if (Fold::kPaired) Declare(uses, t.b.data, t.rows, t.cols, t.b.stride);
}

template <class Fold, class Real>
void Describe(const RowFoldKernel<Fold, Real>& k, Uses* uses) {
  Describe(k.terms, uses);
  Declare(uses, k.out.data, k.terms.rows, k.tiles().x, k.out.stride, true);
}

template <class Fold, class Real>
void Describe(const ColumnSumKernel<Fold, Real>& k, Uses* uses) {
  Describe(k.terms, uses);
  Declare(uses, k.out.data, k.tiles().y, k.terms.cols, k.out.stride, true);
}

template <class Real>
void Describe(const SoftmaxKernel<Real>& k, Uses* uses) {
  Declare(uses, k.in.data, k.rows, k.cols, k.in.stride);
  Declare(uses, k.out.data, k.rows, k.cols, k.out.stride, true);
}

template <class Out, class In>
void Describe(const TransposeKernel<Out, In>& k, Uses* uses) {
  Declare(uses, k.in.data, k.cols, k.rows, k.in.stride);
  Declare(uses, k.out.data, k.rows, k.cols, k.out.stride, true);
}

template <class Real>
void Describe(const GatherKernel<Real>& k, Uses* uses) {
  Declare(uses, k.indexes, 1, k.rows, 0);
  Declare(uses, k.in.data, k.in_rows, k.cols, k.in.stride);
  Declare(uses, k.out.data, k.rows, k.cols, k.out.stride, true);
}

// Takes the threads in a scrambled order, so that a missing barrier shows.
struct LoopTeam {
  template <class Work>
  void operator()(Work work) const {
    for (int i = 0; i < kThreads; ++i) work((i * 77 + 13) % kThreads);
  }
};

template <class Kernel>
void RunGrid(const Kernel& kernel) {
  // Far smaller than CUDA allows, so that small matrices take several turns.
  const Tiles tiles = kernel.tiles();
  const Tiles grid{Least(tiles.x, 2), Least(tiles.y, 3)};
  for (Index y = grid.y; y-- > 0;) {
    for (Index x = 0; x < grid.x; ++x) {
      typename Kernel::Shared shared;
      std::memset(static_cast<void*>(&shared), 0xFF, sizeof(shared));  // NaN.
      RunBlock(kernel, {x, y}, grid, tiles, shared, LoopTeam());
    }
  }
}

}  // namespace

template <class Kernel>
Status Launch(const Kernel& kernel, StreamHandle stream) {
  const Tiles grid = GridFor(kernel.tiles());
  if (grid.x < 1 || grid.y < 1) return Status::kInvalidValue;
  Uses uses;
  Describe(kernel, &uses);
  return standin::Device().Launch(test::CurrentDevice(), stream,
                                  std::move(uses),
                                  [kernel] { RunGrid(kernel); });
}

CUCACHE_INSTANTIATE_KERNELS(float);
CUCACHE_INSTANTIATE_KERNELS(double);

}  // namespace cucache::detail
