// The kernel of every operation that works element by element.
#pragma once

#include "kernels/grid.h"

namespace cucache::detail {

template <class Function>
struct MapKernel {
  using Out = typename Function::Out;
  using In = typename Function::In;
  using Shared = NothingShared;
  static constexpr int kInputs = Function::kInputs;
  static constexpr int kLanes =
      kLanesOf<Out> < kLanesOf<In> ? kLanesOf<Out> : kLanesOf<In>;

  // A stride of 0 repeats one row, and a step of 0 one column.
  struct Input {
    Rows<const In> rows;
    int step;
  };

  Function function;
  Index rows;
  Index cols;
  Rows<Out> out;
  Input in[3];
  Layout<kLanes> layout;

  Tiles tiles() const {
    return {CeilDiv(cols, layout.span()), CeilDiv(rows, layout.height())};
  }

  template <class Team>
  CUCACHE_HD void Tile(Index x, Index y, Shared&, Team team) const {
    team([&](int thread) {
      const Index r = y * layout.height() + layout.Y(thread);
      if (r >= rows) return;
      const auto lanes = layout.LanesOf(thread, x * layout.span(), cols);
      Pack<In, kLanes> values[3] = {};
      CUCACHE_UNROLL
      for (int i = 0; i < kInputs; ++i) values[i] = Load(in[i], r, lanes);
      Pack<Out, kLanes> result;
      CUCACHE_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        result.lane[lane] = Evaluate(r * cols + lanes[lane], [&](int i) {
          return values[i].lane[lane];
        });
      }
      lanes.Store(out[r], result);
    });
  }

  void RunOnHost() const {
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < cols; ++c) {
        out[r][c] = Evaluate(
            r * cols + c, [&](int i) { return in[i].rows[r][c * in[i].step]; });
      }
    }
  }

 private:
  static CUCACHE_HD Pack<In, kLanes> Load(const Input& input, Index r,
                                          const Lanes<kLanes>& lanes) {
    if (input.step != 0) return lanes.Load(input.rows[r]);
    Pack<In, kLanes> pack;
    CUCACHE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) pack.lane[lane] = *input.rows[r];
    return pack;
  }

  template <class Value>
  CUCACHE_HD Out Evaluate([[maybe_unused]] Index position,
                          [[maybe_unused]] Value value) const {
    if constexpr (kInputs == 0) {
      return function(position);
    } else if constexpr (kInputs == 1) {
      return function(value(0));
    } else if constexpr (kInputs == 2) {
      return function(value(0), value(1));
    } else {
      return function(value(0), value(1), value(2));
    }
  }
};

}  // namespace cucache::detail
