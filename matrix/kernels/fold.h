// The kernels that fold rows or columns. None uses atomics, so results repeat
// exactly: a long row or column is cut into chunks, whose results are folded by
// another launch.
#pragma once

#include <cmath>

#include "kernels/elements.h"
#include "kernels/grid.h"

namespace cucache::detail {

// The values that a fold combines: a's elements, or their products with b's.
template <class Fold, class Real>
struct Terms {
  static constexpr int kLanes = kLanesOf<Real>;

  Index rows;
  Index cols;
  Rows<const Real> a;
  Rows<const Real> b;

  bool aligned() const {
    return Aligned<kLanes>(a, rows) && Aligned<kLanes>(b, rows);
  }
  Real At(Index r, Index c) const {
    return Fold::kPaired ? a[r][c] * b[r][c] : a[r][c];
  }
  CUCACHE_HD Pack<Real> Load(Index r, const Lanes<kLanes>& lanes) const {
    Pack<Real> pack = lanes.Load(a[r]);
    if constexpr (Fold::kPaired) {
      const Pack<Real> other = lanes.Load(b[r]);
      CUCACHE_UNROLL
      for (int i = 0; i < kLanes; ++i) pack.lane[i] *= other.lane[i];
    }
    return pack;
  }
};

// A layout whose threads each take several Packs of a row, which pays for the
// barriers in FoldAcross, but which keeps a warp's accesses in one row.
template <int N>
Layout<N> RowLayout(Index cols, bool aligned) {
  const auto warp = Layout<N>::For(cols, aligned, kWarpLog2);
  const auto block = Layout<N>::For(cols / 4, aligned);
  return block.width_log2 > warp.width_log2 ? block : warp;
}

// Folds `load(r, lanes)` over columns [begin, end) of each row of tile `y`, and
// leaves the result in `partial`, at the row's first thread.
template <class Fold, class Real, int N, class Team, class Load>
CUCACHE_HD void FoldAcross(Team team, Layout<N> layout, Index y, Index rows,
                           Index begin, Index end, Real* partial, Load load) {
  team([&](int thread) {
    const Index r = y * layout.height() + layout.Y(thread);
    Real total = Fold::kIdentity;
    for (Index c = begin; r < rows && c < end; c += layout.span()) {
      const Lanes<N> lanes = layout.LanesOf(thread, c, end);
      const Pack<Real> pack = load(r, lanes);
      CUCACHE_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < lanes.count) total = Fold::Combine(total, pack.lane[i]);
      }
    }
    partial[thread] = total;
  });
  for (int half = layout.width() / 2; half > 0; half /= 2) {
    team([&](int thread) {
      if (layout.X(thread) >= half) return;
      partial[thread] = Fold::Combine(partial[thread], partial[thread + half]);
    });
  }
}

// Blends the fold of chunk x of row r into out[r][x].
template <class Fold, class Real>
struct RowFoldKernel {
  static constexpr int kLanes = kLanesOf<Real>;
  static constexpr Index kChunk = 8192;
  struct Shared {
    Real partial[kThreads];
  };

  Terms<Fold, Real> terms;
  Rows<Real> out;
  Blend<Real> blend;
  Layout<kLanes> layout = RowLayout<kLanes>(terms.cols, terms.aligned());

  static Index Chunks(Index cols) { return cols ? CeilDiv(cols, kChunk) : 1; }
  Tiles tiles() const {
    return {Chunks(terms.cols), CeilDiv(terms.rows, layout.height())};
  }

  template <class Team>
  CUCACHE_HD void Tile(Index x, Index y, Shared& shared, Team team) const {
    FoldAcross<Fold>(
        team, layout, y, terms.rows, x * kChunk,
        Least(terms.cols, (x + 1) * kChunk), shared.partial,
        [&](Index r, const Lanes<kLanes>& at) { return terms.Load(r, at); });
    team([&](int thread) {
      const Index r = y * layout.height() + layout.Y(thread);
      if (r < terms.rows && layout.X(thread) == 0) {
        blend(out[r] + x, shared.partial[thread]);
      }
    });
  }

  void RunOnHost() const {
    for (Index r = 0; r < terms.rows; ++r) {
      for (Index x = 0; x < Chunks(terms.cols); ++x) {
        const Index end = Least(terms.cols, (x + 1) * kChunk);
        double total = Fold::kIdentity;
        for (Index c = x * kChunk; c < end; ++c) {
          total = Fold::template Combine<double>(total, terms.At(r, c));
        }
        blend(out[r] + x, static_cast<Real>(total));
      }
    }
  }
};

// Blends the sum of chunk y of column c into out[y][c].
template <class Fold, class Real>
struct ColumnSumKernel {
  static constexpr int kLanes = kLanesOf<Real>;
  static constexpr Index kChunk = 256;
  struct Shared {
    Pack<Real> partial[kThreads];
  };

  Terms<Fold, Real> terms;
  Rows<Real> out;
  Blend<Real> blend;
  Layout<kLanes> layout =
      Layout<kLanes>::For(terms.cols, terms.aligned(), kWarpLog2);

  static Index Chunks(Index rows) { return rows ? CeilDiv(rows, kChunk) : 1; }
  Tiles tiles() const {
    return {CeilDiv(terms.cols, layout.span()), Chunks(terms.rows)};
  }

  template <class Team>
  CUCACHE_HD void Tile(Index x, Index y, Shared& shared, Team team) const {
    const Index begin = x * layout.span();
    const Index end = Least(terms.rows, (y + 1) * kChunk);
    team([&](int thread) {
      const auto lanes = layout.LanesOf(thread, begin, terms.cols);
      Pack<Real> total{};
      for (Index r = y * kChunk + layout.Y(thread); r < end;
           r += layout.height()) {
        Add(&total, terms.Load(r, lanes));
      }
      shared.partial[thread] = total;
    });
    for (int half = kThreads / 2; half >= layout.width(); half /= 2) {
      team([&](int thread) {
        if (thread >= half) return;
        Add(&shared.partial[thread], shared.partial[thread + half]);
      });
    }
    team([&](int thread) {
      if (layout.Y(thread) != 0) return;
      const auto lanes = layout.LanesOf(thread, begin, terms.cols);
      for (int i = 0; i < lanes.count; ++i) {
        blend(out[y] + lanes[i], shared.partial[thread].lane[i]);
      }
    });
  }

  void RunOnHost() const {
    constexpr Index kStrip = 256;  // Columns summed at once, a row at a time.
    for (Index y = 0; y < Chunks(terms.rows); ++y) {
      const Index end = Least(terms.rows, (y + 1) * kChunk);
      for (Index left = 0; left < terms.cols; left += kStrip) {
        const Index width = Least(kStrip, terms.cols - left);
        double totals[kStrip] = {};
        for (Index r = y * kChunk; r < end; ++r) {
          for (Index c = 0; c < width; ++c) totals[c] += terms.At(r, left + c);
        }
        for (Index c = 0; c < width; ++c) {
          blend(out[y] + left + c, static_cast<Real>(totals[c]));
        }
      }
    }
  }

 private:
  static CUCACHE_HD void Add(Pack<Real>* total, const Pack<Real>& pack) {
    CUCACHE_UNROLL
    for (int i = 0; i < kLanes; ++i) total->lane[i] += pack.lane[i];
  }
};

// The softmax of each row, or its logarithm. `out` may be `in`.
template <class Real>
struct SoftmaxKernel {
  static constexpr int kLanes = kLanesOf<Real>;
  struct Shared {
    Real max[kThreads];
    Real sum[kThreads];
  };

  Index rows;
  Index cols;
  Rows<Real> out;
  Rows<const Real> in;
  bool log;
  Layout<kLanes> layout = RowLayout<kLanes>(
      cols, Aligned<kLanes>(out, rows) && Aligned<kLanes>(in, rows));

  Tiles tiles() const { return {1, CeilDiv(rows, layout.height())}; }

  template <class Team>
  CUCACHE_HD void Tile(Index, Index y, Shared& shared, Team team) const {
    const Index top = y * layout.height();
    const auto slot = [&](Index r) { return (r - top) * layout.width(); };
    FoldAcross<MaxFold>(
        team, layout, y, rows, 0, cols, shared.max,
        [&](Index r, const Lanes<kLanes>& at) { return at.Load(in[r]); });
    FoldAcross<SumFold>(team, layout, y, rows, 0, cols, shared.sum,
                        [&](Index r, const Lanes<kLanes>& at) {
                          Pack<Real> pack = at.Load(in[r]);
                          CUCACHE_UNROLL
                          for (Real& x : pack.lane) {
                            x = std::exp(x - shared.max[slot(r)]);
                          }
                          return pack;
                        });
    team([&](int thread) {
      const Index r = top + layout.Y(thread);
      if (r >= rows) return;
      const Real max = shared.max[slot(r)];
      const Real norm = Norm(shared.sum[slot(r)]);
      for (Index c = 0; c < cols; c += layout.span()) {
        const auto lanes = layout.LanesOf(thread, c, cols);
        Pack<Real> pack = lanes.Load(in[r]);
        CUCACHE_UNROLL
        for (Real& x : pack.lane) x = Result(x - max, norm);
        lanes.Store(out[r], pack);
      }
    });
  }

  void RunOnHost() const {
    for (Index r = 0; r < rows; ++r) {
      Real max = MaxFold::kIdentity;
      for (Index c = 0; c < cols; ++c) max = MaxFold::Combine(max, in[r][c]);
      double sum = 0;
      for (Index c = 0; c < cols; ++c) sum += std::exp(in[r][c] - max);
      const Real norm = Norm(static_cast<Real>(sum));
      for (Index c = 0; c < cols; ++c) out[r][c] = Result(in[r][c] - max, norm);
    }
  }

 private:
  CUCACHE_HD Real Norm(Real sum) const { return log ? std::log(sum) : 1 / sum; }
  CUCACHE_HD Real Result(Real below_max, Real norm) const {
    return log ? below_max - norm : std::exp(below_max) * norm;
  }
};

}  // namespace cucache::detail
