// The kernels that move elements to other rows and columns.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/elements.h"
#include "kernels/grid.h"

namespace cucache::detail {

// Blends in[c][r] into out[r][c]. A tile turns in shared memory, so that both
// the reads and the writes coalesce.
template <class Out, class In = Out>
struct TransposeKernel {
  static constexpr int kSide = 32;
  static constexpr int kHeight = kThreads / kSide;
  struct Shared {
    In tile[kSide][kSide + 1];  // The odd stride spreads a column over banks.
  };

  Index rows;  // Of `out`.
  Index cols;
  Rows<Out> out;
  Rows<const In> in;
  Blend<Out> blend;

  Tiles tiles() const { return {CeilDiv(cols, kSide), CeilDiv(rows, kSide)}; }

  template <class Team>
  CUCACHE_HD void Tile(Index x, Index y, Shared& shared, Team team) const {
    team([&](int thread) {
      const int i = thread % kSide;
      const Index r = y * kSide + i;
      CUCACHE_UNROLL
      for (int pass = 0; pass < kSide; pass += kHeight) {
        const int j = pass + thread / kSide;
        const Index c = x * kSide + j;
        if (r < rows && c < cols) shared.tile[i][j] = in[c][r];
      }
    });
    team([&](int thread) {
      const int j = thread % kSide;
      const Index c = x * kSide + j;
      CUCACHE_UNROLL
      for (int pass = 0; pass < kSide; pass += kHeight) {
        const int i = pass + thread / kSide;
        const Index r = y * kSide + i;
        if (r < rows && c < cols) {
          blend(out[r] + c, static_cast<Out>(shared.tile[i][j]));
        }
      }
    });
  }

  void RunOnHost() const {
    for (Index left = 0; left < cols; left += kSide) {
      const Index right = Least(cols, left + kSide);
      for (Index r = 0; r < rows; ++r) {
        for (Index c = left; c < right; ++c) {
          blend(out[r] + c, static_cast<Out>(in[c][r]));
        }
      }
    }
  }
};

// Blends row indexes[r] of `in` into row r of `out`.
template <class Real>
struct GatherKernel {
  using Shared = NothingShared;
  static constexpr int kLanes = kLanesOf<Real>;

  Index rows;  // Of `out`.
  Index cols;
  Rows<Real> out;
  Rows<const Real> in;
  Index in_rows;
  const std::int32_t* indexes;
  Blend<Real> blend;
  Layout<kLanes> layout = Layout<kLanes>::For(
      cols, Aligned<kLanes>(out, rows) && Aligned<kLanes>(in, in_rows));

  Tiles tiles() const {
    return {CeilDiv(cols, layout.span()), CeilDiv(rows, layout.height())};
  }

  template <class Team>
  CUCACHE_HD void Tile(Index x, Index y, Shared&, Team team) const {
    team([&](int thread) {
      const Index r = y * layout.height() + layout.Y(thread);
      if (r >= rows) return;
      const auto lanes = layout.LanesOf(thread, x * layout.span(), cols);
      const Index from = indexes[r];
      Pack<Real> values{};
      Pack<Real> result{};
      if (Exists(from)) values = lanes.Load(in[from]);
      if (blend.beta != 0) result = lanes.Load(out[r]);
      CUCACHE_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        blend(&result.lane[i], Exists(from) ? values.lane[i] : Missing(from));
      }
      lanes.Store(out[r], result);
    });
  }

  void RunOnHost() const {
    for (Index r = 0; r < rows; ++r) {
      const Index from = indexes[r];
      for (Index c = 0; c < cols; ++c) {
        blend(out[r] + c, Exists(from) ? in[from][c] : Missing(from));
      }
    }
  }

 private:
  CUCACHE_HD bool Exists(Index r) const { return r >= 0 && r < in_rows; }
  static CUCACHE_HD Real Missing(Index r) { return r < 0 ? 0 : NAN; }
};

}  // namespace cucache::detail
