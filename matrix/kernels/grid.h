// How a kernel is written, so that a GPU and the tests run the same code.
//
// A kernel is a struct of arguments that cuts its work into tiles:
//
//   using Shared = ...;      what the threads of a block share
//   Tiles tiles() const;
//   void Tile(Index x, Index y, Shared&, Team team) const;
//   void RunOnHost() const;  the same result, by plain loops
//
// `team(f)` calls f(thread) for each thread of a block, and then waits for them
// all. On a GPU they are CUDA's threads; in the tests they are a loop.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define CUCACHE_HD __host__ __device__ __forceinline__
#else
#define CUCACHE_HD inline
#endif
// An array stays in a GPU's registers only if every loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define CUCACHE_UNROLL _Pragma("unroll")
#else
#define CUCACHE_UNROLL
#endif

namespace cucache::detail {

using Index = std::int64_t;

inline constexpr int kThreadsLog2 = 8;
inline constexpr int kThreads = 1 << kThreadsLog2;
inline constexpr int kWarpLog2 = 5;

struct Tiles {
  Index x;
  Index y;
};
struct NothingShared {};

CUCACHE_HD Index CeilDiv(Index a, Index b) { return (a + b - 1) / b; }
CUCACHE_HD Index Least(Index a, Index b) { return a < b ? a : b; }

// CUDA's limits on a grid.
inline Tiles GridFor(Tiles tiles) {
  return {Least(tiles.x, INT32_MAX), Least(tiles.y, 65535)};
}

// One block's share of the tiles, in a grid of any size.
template <class Kernel, class Team>
CUCACHE_HD void RunBlock(const Kernel& kernel, Tiles block, Tiles grid,
                         Tiles tiles, typename Kernel::Shared& shared,
                         Team team) {
  for (Index y = block.y; y < tiles.y; y += grid.y) {
    for (Index x = block.x; x < tiles.x; x += grid.x) {
      kernel.Tile(x, y, shared, team);
    }
  }
}

template <class T>
struct Rows {
  T* data;
  Index stride;

  CUCACHE_HD T* operator[](Index r) const { return data + r * stride; }
};

// The elements that one thread holds at a time: 16 bytes of them.
template <class T>
inline constexpr int kLanesOf = 16 / sizeof(T);

template <class T, int N = kLanesOf<T>>
struct alignas(sizeof(T) * N) Pack {
  T lane[N];
};

// Whether every row starts where a Pack may.
template <int N, class T>
bool Aligned(Rows<T> rows, Index count) {
  return reinterpret_cast<std::uintptr_t>(rows.data) % (sizeof(T) * N) == 0 &&
         (count <= 1 || rows.stride % N == 0);
}

// The columns of a thread's Pack, of which the first `count` exist.
template <int N>
struct Lanes {
  Index first;
  int step;
  int count;
  bool whole;  // They are adjacent and aligned: one access moves them all.

  CUCACHE_HD Index operator[](int i) const { return first + i * step; }

  template <class T>
  CUCACHE_HD Pack<T, N> Load(const T* row) const {
    if (whole) return *AsPack<const Pack<T, N>>(row + first);
    Pack<T, N> pack{};
    CUCACHE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) pack.lane[i] = row[(*this)[i]];
    }
    return pack;
  }

  template <class T>
  CUCACHE_HD void Store(T* row, const Pack<T, N>& pack) const {
    if (whole) {
      *AsPack<Pack<T, N>>(row + first) = pack;
      return;
    }
    CUCACHE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) row[(*this)[i]] = pack.lane[i];
    }
  }

 private:
  template <class P, class T>
  static CUCACHE_HD P* AsPack(T* address) {
#ifndef __CUDA_ARCH__
    // A GPU would fault here, and a CPU that emulates it might not.
    assert(reinterpret_cast<std::uintptr_t>(address) % sizeof(P) == 0);
#endif
    return reinterpret_cast<P*>(address);
  }
};

// Lays a block over a matrix: `width()` threads side by side in each of
// `height()` rows, so that narrow matrices keep every thread busy too.
template <int N>
struct Layout {
  int width_log2;
  bool aligned;  // Whether every operand is.

  // The narrowest that spans `cols`, up to `max_log2`.
  static Layout For(Index cols, bool aligned, int max_log2 = kThreadsLog2) {
    int log2 = 0;
    while (log2 < max_log2 && (Index{N} << log2) < cols) ++log2;
    return {log2, aligned};
  }

  CUCACHE_HD int width() const { return 1 << width_log2; }
  CUCACHE_HD int height() const { return kThreads >> width_log2; }
  CUCACHE_HD int span() const { return N << width_log2; }  // In columns.
  CUCACHE_HD int X(int thread) const { return thread & (width() - 1); }
  CUCACHE_HD int Y(int thread) const { return thread >> width_log2; }

  // A thread's part of the span that starts at `begin`, a multiple of N. Either
  // way neighbouring threads touch neighbouring bytes, so accesses coalesce.
  CUCACHE_HD Lanes<N> LanesOf(int thread, Index begin, Index end) const {
    const Index first = begin + (aligned ? X(thread) * N : X(thread));
    const Index left = end > first ? end - first : 0;
    const int count = static_cast<int>(
        Least(N, aligned ? left : (left + width() - 1) >> width_log2));
    return {first, aligned ? 1 : width(), count, aligned && count == N};
  }
};

}  // namespace cucache::detail
