#include "packer/first_fit.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <tuple>

namespace cucache::detail {
namespace {

// Where most items overlap, each must climb past a share of all the others to
// find its lowest gap, which would take quadratic time. So climbing is
// rationed, and an item that outruns the ration looks only among the highest
// extents. Real models' buffers stay within it. The first two are in Effort's
// units of work.
constexpr std::uint64_t kFirstAllowance = 30'000'000;
constexpr std::uint64_t kClimbPerItem = 3000;
constexpr std::size_t kTopExtents = 128;

// Sorted, and merged wherever two touch.
using Extents = std::vector<Extent>;

void Merge(Extent extent, Extents& extents) {
  const auto first = std::partition_point(
      extents.begin(), extents.end(),
      [&](const Extent& other) { return other.end < extent.begin; });
  if (first == extents.end() || first->begin > extent.end) {
    extents.insert(first, extent);
    return;
  }
  auto last = first;
  while (last + 1 != extents.end() && last[1].begin <= extent.end) ++last;
  *first = {std::min(first->begin, extent.begin),
            std::max(last->end, extent.end)};
  extents.erase(first + 1, last + 1);
}

// The offsets taken at each time, in a segment tree over the slices. Items
// packed side by side merge into one extent, so finding a gap costs far less
// than visiting every item that is live at the same time.
class Occupancy {
 public:
  explicit Occupancy(std::size_t slices)
      : leaves_(std::bit_ceil(slices)), nodes_(2 * leaves_) {}

  void Take(const Item& item, Extent extent) {
    Visit(item, [&](Node& node, bool whole) {
      if (whole) Merge(extent, node.throughout);
      Merge(extent, node.sometime);
    });
  }

  // Adds lists whose union is what is taken during the item's life.
  void Collect(const Item& item, std::vector<std::span<const Extent>>& lists) {
    Visit(item, [&](const Node& node, bool whole) {
      const Extents& extents = whole ? node.sometime : node.throughout;
      if (!extents.empty()) lists.emplace_back(extents);
    });
  }

 private:
  struct Node {
    Extents throughout;  // By items that span this node and not its parent.
    Extents sometime;    // By those, and by items that span only part of it.
  };

  // Visits the largest nodes that the item spans whole, and their ancestors.
  template <class Visitor>
  void Visit(const Item& item, const Visitor& visitor) {
    if (item.begin != item.end) Visit(item, visitor, 1, 0, leaves_);
  }
  template <class Visitor>
  void Visit(const Item& item, const Visitor& visitor, int node, int begin,
             int end) {
    const bool whole = item.begin <= begin && end <= item.end;
    visitor(nodes_[node], whole);
    if (whole) return;
    const int middle = std::midpoint(begin, end);
    if (item.begin < middle) Visit(item, visitor, 2 * node, begin, middle);
    if (item.end > middle) Visit(item, visitor, 2 * node + 1, middle, end);
  }

  int leaves_;
  std::vector<Node> nodes_;
};

// Climbs through the extents that are in one item's way. Each list is sorted.
class GapSearch {
 public:
  GapSearch(const Item& item, std::span<std::span<const Extent>> lists)
      : item_(item), lists_(lists) {}

  Height offset() const { return offset_; }
  std::uint64_t work() const { return work_; }

  // Passes over every gap below `height`.
  void SkipTo(Height height) {
    offset_ = std::max(offset_, AlignUp(height, item_.alignment));
    for (std::span<const Extent>& list : lists_) {
      const auto below = [&](const Extent& e) { return e.end <= offset_; };
      list = {std::ranges::partition_point(list, below), list.end()};
    }
  }

  // The height above which no list has more than `extents` left.
  Height BelowTop(std::size_t extents) const {
    Height height = 0;
    for (const std::span<const Extent>& list : lists_) {
      if (list.size() <= extents) continue;
      height = std::max(height, list[list.size() - extents - 1].end);
    }
    return height;
  }

  // Goes round the lists until none is in the way. Returns false if that takes
  // over `limit` work in all.
  bool Climb(std::uint64_t limit = UINT64_MAX) {
    for (Height before = -1; before != offset_;) {
      if (work_ > limit) return false;
      before = offset_;
      for (std::span<const Extent>& list : lists_) Pass(list);
    }
    return true;
  }

 private:
  void Pass(std::span<const Extent>& list) {
    std::size_t passed = 0;
    Height offset = offset_;
    for (; passed < list.size() && list[passed].begin < offset + item_.size;
         ++passed) {
      if (list[passed].end > offset) {
        offset = AlignUp(list[passed].end, item_.alignment);
      }
    }
    offset_ = offset;
    list = list.subspan(passed);
    work_ += 6 + 3 * passed;
  }

  const Item& item_;
  const std::span<std::span<const Extent>> lists_;
  Height offset_ = 0;
  std::uint64_t work_ = 0;
};

}  // namespace

std::vector<int> LargestFirst(const Instance& instance) {
  std::vector<int> order(instance.items.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int i) {
    const Item& item = instance.items[i];
    return std::tuple(!item.pinned(), -item.size, item.begin - item.end,
                      item.begin, i);
  };
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return key(a) < key(b); });
  return order;
}

FirstFitResult FirstFit(const Instance& instance, const std::vector<int>& order,
                        const std::vector<Extent>& walls) {
  constexpr std::uint64_t kWorkPerItem = 300;
  constexpr std::uint64_t kWorkPerList = 100;
  constexpr std::uint64_t kWorkPerNeighbour = 20;
  FirstFitResult result{Offsets(instance.items.size(), -1)};
  Offsets& offsets = result.offsets;
  Occupancy occupancy(instance.loads.size());
  Extents neighbours;
  std::uint64_t allowance = kFirstAllowance;
  std::vector<std::span<const Extent>> lists;
  for (const int i : order) {
    const Item& item = instance.items[i];
    if (item.size == 0) {
      offsets[i] = std::max<Height>(item.pin, 0);
      continue;
    }
    neighbours.clear();
    for (const int j : item.neighbours) {
      if (offsets[j] < 0) continue;
      Merge({offsets[j], offsets[j] + instance.items[j].size}, neighbours);
    }
    lists.assign({walls, neighbours});
    occupancy.Collect(item, lists);
    GapSearch search(item, lists);
    allowance += kClimbPerItem;
    if (item.pinned()) search.SkipTo(item.pin);
    const bool found = search.Climb(item.pinned() ? UINT64_MAX : allowance);
    allowance -= std::min(allowance, search.work());
    if (!found) {
      search.SkipTo(search.BelowTop(kTopExtents));
      search.Climb();
    }
    offsets[i] = search.offset();
    occupancy.Take(item, {offsets[i], offsets[i] + item.size});
    result.work += search.work() + kWorkPerItem + kWorkPerList * lists.size() +
                   kWorkPerNeighbour * item.neighbours.size();
  }
  return result;
}

}  // namespace cucache::detail
