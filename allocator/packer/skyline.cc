#include "packer/skyline.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace cucache::detail {
namespace {

// What the choice of an item weighs besides the attempt's Taste.
constexpr double kLikeBlamed = 1.5;
constexpr double kLikeRemembered = 4;
constexpr double kNoise = 0.3;

constexpr double kBlameKept = 0.6;  // From one attempt to the next.
constexpr double kJitter = 0.3;

constexpr std::uint64_t kWorkPerSurvey = 200;
constexpr std::uint64_t kWorkPerItem = 20;
constexpr std::uint64_t kWorkPerSlice = 8;
constexpr std::uint64_t kWorkPerCandidate = 50;

template <class A, class B>
bool Overlap(const A& a, const B& b) {
  return a.begin < b.end && b.begin < a.end;
}

template <class A, class B>
A Hull(const A& a, const B& b) {
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

}  // namespace

Skyline::Skyline(const Instance& instance, Effort& effort)
    : instance_(instance),
      effort_(effort),
      plain_(std::ranges::all_of(instance.items,
                                 [&](const Item& item) {
                                   return !item.pinned() &&
                                          instance.unit % item.alignment == 0;
                                 })),
      offsets_(instance.items.size()),
      remembered_(instance.items.size(), -1),
      piles_(1),
      blame_(instance.loads.size()),
      item_blame_(instance.items.size()),
      jitter_(instance.loads.size()),
      floors_(instance.loads.size()),
      room_(instance.loads.size()),
      counts_(instance.loads.size() + 1) {}

Skyline::Outcome Skyline::Attempt(const std::vector<int>& part, Height capacity,
                                  std::uint64_t patience) {
  Pile& pile = piles_[0];
  pile.clear();
  for (const int id : part) {
    const Item& item = instance_.items[id];
    pile.push_back({std::max<Height>(item.pin, 0), item.size, item.begin,
                    item.end, id, true});
    item_blame_[id] *= kBlameKept;
  }
  std::ranges::stable_sort(pile, std::greater(), &Unplaced::floor);
  capacity_ = capacity;
  patience_ = patience;
  gave_up_ = false;
  const auto between = [&](double least, double most) {
    return least + (most - least) * effort_.Fraction();
  };
  taste_ = {.length = between(0.4, 1.9),
            .size = between(0, 1.5),
            .flush_side = between(1, 7),
            .flush_top = between(1, 7)};
  const Slices all = Span(pile);
  for (int s = all.begin; s < all.end; ++s) {
    blame_[s] *= kBlameKept;
    jitter_[s] = between(1, 1 + kJitter);
  }
  if (!Solve(0)) return gave_up_ ? Outcome::kGaveUp : Outcome::kImpossible;
  for (const int id : part) remembered_[id] = offsets_[id];
  return Outcome::kFound;
}

// On failure, widens the conflict by the grounds of each deduction that it
// used.
bool Skyline::Solve(std::size_t depth) {
  const std::size_t before = deductions_.size();
  const bool solved = Descend(depth);
  for (; deductions_.size() > before; deductions_.pop_back()) {
    const auto [changed, grounds] = deductions_.back();
    if (Overlap(changed, conflict_)) conflict_ = Hull(conflict_, grounds);
  }
  return solved;
}

bool Skyline::Descend(std::size_t depth) {
  if (piles_.size() == depth + 1) piles_.emplace_back();
  Pile& pile = piles_[depth];
  while (!pile.empty()) {
    gave_up_ = gave_up_ || !effort_.Allows(0);
    const Slices all = Span(pile);
    if (gave_up_ || !Survey(pile, all)) return false;
    if (const auto parts = Parts(pile, all); !parts.empty()) {
      return SolveParts(parts, depth);
    }

    FindValleys(all);
    bool lifted = false;
    if (!LiftUnsupported(pile, &lifted)) return false;
    if (lifted) continue;

    // On level ground, an item that spans everything can be swapped to the
    // bottom of any plan.
    if (plain_ && pile.front().floor == pile.back().floor) {
      const auto spanning = std::ranges::find_if(pile, [&](const Unplaced& u) {
        return u.begin == all.begin && u.end == all.end;
      });
      if (spanning != pile.end()) {
        deductions_.push_back({all, all});
        if (!Place(spanning - pile.begin(), pile)) return false;
        continue;
      }
    }

    const std::size_t index = ChooseItem(pile, ChooseSlice(pile, all), all);
    piles_[depth + 1] = pile;
    const Slices span{pile[index].begin, pile[index].end};
    const bool placed = Place(index, piles_[depth + 1]);
    const Slices changed = Hull(span, Span(raised_));
    if (placed && Solve(depth + 1)) return true;
    // A failure that this choice had no part in would only be met again.
    if (!Overlap(changed, conflict_)) return false;
    conflict_ = Hull(conflict_, span);
    deductions_.push_back({span, conflict_});
    if (!Postpone(index, pile)) return false;
  }
  return true;
}

// The part most blamed goes first, since one failure settles them all.
bool Skyline::SolveParts(const std::vector<Slices>& parts, std::size_t depth) {
  std::vector<std::pair<double, std::size_t>> order;
  order.reserve(parts.size());
  for (const Slices& part : parts) {
    order.emplace_back(-std::accumulate(blame_.begin() + part.begin,
                                        blame_.begin() + part.end, 0.0),
                       order.size());
  }
  std::ranges::sort(order);
  const Pile& pile = piles_[depth];
  for (const auto& [blame, index] : order) {
    const auto inside = [&, part = parts[index]](const Unplaced& u) {
      return Overlap(u, part);
    };
    piles_[depth + 1].clear();
    std::ranges::copy_if(pile, std::back_inserter(piles_[depth + 1]), inside);
    effort_.Spend(2 * pile.size());
    if (!Solve(depth + 1)) return false;
    for (const Unplaced& u : pile) {
      if (inside(u)) remembered_[u.id] = offsets_[u.id];
    }
  }
  return true;
}

Skyline::Slices Skyline::Span(const Pile& pile) {
  Slices all{std::numeric_limits<int>::max(), 0};
  for (const Unplaced& u : pile) all = Hull(all, u);
  return all;
}

// Fills floors_ and room_. In each slice, the items whose floors are at least
// some height must fit between that height and the capacity.
bool Skyline::Survey(const Pile& pile, Slices all) {
  Height* const floors = floors_.data();
  Height* const room = room_.data();
  std::fill(room + all.begin, room + all.end, capacity_);
  effort_.Spend(kWorkPerSurvey + kWorkPerItem * pile.size() +
                kWorkPerSlice * (all.end - all.begin));
  for (const Unplaced u : pile) {
    Height signs = 0;  // No branch, so that the loop is vectorised.
    for (int s = u.begin; s < u.end; ++s) {
      floors[s] = u.floor;
      room[s] -= u.size;
      signs |= room[s] - u.floor;
    }
    effort_.Spend(u.end - u.begin);
    if (signs >= 0) continue;
    const auto slice =
        static_cast<int>(std::min_element(room + u.begin, room + u.end) - room);
    for (const Unplaced& high : pile) {
      if (high.floor < u.floor) break;
      if (high.begin <= slice && slice < high.end) ++item_blame_[high.id];
    }
    return DeadEnd(slice);
  }
  return true;
}

// Runs of slices that no item joins. Empty if there is only one.
std::vector<Skyline::Slices> Skyline::Parts(const Pile& pile, Slices all) {
  std::vector<int>& ends = counts_;
  std::fill(ends.begin() + all.begin, ends.begin() + all.end, 0);
  for (const Unplaced& u : pile) ends[u.begin] = std::max(ends[u.begin], u.end);
  std::vector<Slices> parts;
  Slices part{all.begin, ends[all.begin]};
  for (int s = all.begin + 1; s < all.end; ++s) {
    if (ends[s] != 0 && s >= part.end) {
      parts.push_back(part);
      part.begin = s;
    }
    part.end = std::max(part.end, ends[s]);
  }
  if (!parts.empty()) parts.push_back(part);
  return parts;
}

void Skyline::FindValleys(Slices all) {
  valleys_.clear();
  for (int begin = all.begin, end = begin; begin < all.end; begin = end) {
    const Height bottom = floors_[begin];
    while (end < all.end && floors_[end] == bottom) ++end;
    if ((begin == all.begin || floors_[begin - 1] > bottom) &&
        (end == all.end || floors_[end] > bottom)) {
      valleys_.push_back({begin, end});
    }
  }
}

// Of the unsupported items on a valley's bottom, the lowest must come to rest
// on one of the valley's other items. So none goes below the lowest such top.
bool Skyline::LiftUnsupported(Pile& pile, bool* lifted) {
  for (const Slices valley : valleys_) {
    const auto floating = [&](const Unplaced& u) {
      return !u.supported && u.floor == floors_[valley.begin] &&
             Overlap(u, valley);
    };
    effort_.Spend(pile.size());
    if (std::ranges::none_of(pile, floating)) continue;
    Height top = kMaxHeight + 1;
    for (const Unplaced& u : pile) {
      if (Overlap(u, valley) && !floating(u)) {
        top = std::min(top, u.floor + u.size);
      }
    }
    deductions_.push_back({valley, valley});
    if (!Raise(pile, top, false, floating)) return DeadEnd(valley.begin);
    *lifted = true;
  }
  return true;
}

// The slice with the fewest ways to cover it, for the blame that it carries.
// Leaving it bare is one way, if it has room to spare.
Skyline::Choice Skyline::ChooseSlice(const Pile& pile, Slices all) {
  std::fill(counts_.begin() + all.begin, counts_.begin() + all.end + 1, 0);
  for (const Unplaced& u : pile) {
    if (u.floor != floors_[u.begin]) continue;
    ++counts_[u.begin];
    --counts_[u.end];
  }
  std::partial_sum(counts_.begin() + all.begin, counts_.begin() + all.end,
                   counts_.begin() + all.begin);
  Choice choice{};
  double least = std::numeric_limits<double>::infinity();
  for (const Slices valley : valleys_) {
    for (int s = valley.begin; s < valley.end; ++s) {
      const int ways = counts_[s] + (room_[s] > floors_[s] ? 1 : 0);
      if (ways == 1) return {valley, s};
      const double score = ways * jitter_[s] / (1 + blame_[s]);
      if (score < least) {
        least = score;
        choice = {valley, s};
      }
    }
  }
  return choice;
}

// Prefers items that leave the skyline simple, and those that earlier attempts
// left too late. The Gumbel noise picks each with odds that grow with its
// liking.
std::size_t Skyline::ChooseItem(const Pile& pile, Choice choice, Slices all) {
  const auto [valley, slice] = choice;
  const Height bottom = floors_[slice];
  std::size_t best = 0;
  double most = -std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < pile.size(); ++i) {
    const Unplaced& u = pile[i];
    if (u.floor != bottom || slice < u.begin || slice >= u.end) continue;
    const Height top = bottom + u.size;
    const int flush_sides = (u.begin == valley.begin) + (u.end == valley.end);
    const int flush_tops =
        (u.begin > all.begin && floors_[u.begin - 1] == top) +
        (u.end < all.end && floors_[u.end] == top);
    const double liking = taste_.length * std::log(u.end - u.begin) +
                          taste_.size * std::log(static_cast<double>(u.size)) +
                          taste_.flush_side * flush_sides +
                          taste_.flush_top * flush_tops +
                          kLikeBlamed * std::log(1 + item_blame_[u.id]) +
                          (remembered_[u.id] == bottom ? kLikeRemembered : 0) -
                          kNoise * std::log(-std::log(effort_.Fraction()));
    effort_.Spend(kWorkPerCandidate);
    if (liking > most) {
      most = liking;
      best = i;
    }
  }
  return best;
}

bool Skyline::Place(std::size_t index, Pile& pile) {
  const Unplaced placed = pile[index];
  pile.erase(pile.begin() + static_cast<std::ptrdiff_t>(index));
  offsets_[placed.id] = placed.floor;
  return Raise(pile, placed.floor + placed.size, true,
               [&](const Unplaced& u) { return Overlap(u, placed); }) ||
         DeadEnd(placed.begin);
}

// The item does not go at its floor, and so neither does any just like it.
bool Skyline::Postpone(std::size_t index, Pile& pile) {
  const Unplaced item = pile[index];
  Height top = kMaxHeight + 1;
  for (const Unplaced& u : pile) {
    if (u.id != item.id && Overlap(u, item)) {
      top = std::min(top, u.floor + u.size);
    }
  }
  return Raise(pile, top, false, [&](const Unplaced& u) {
    return u.id == item.id ||
           (plain_ && u.begin == item.begin && u.end == item.end &&
            u.size == item.size && u.floor == item.floor);
  });
}

// Lifts the floors of the chosen items to `height`, keeping the pile in order.
// Fails if that moves a pinned item, or leaves the capacity.
template <class Predicate>
bool Skyline::Raise(Pile& pile, Height height, bool supported,
                    Predicate chosen) {
  if (height > capacity_) return false;
  raised_.clear();
  auto kept = pile.begin();
  for (Unplaced u : pile) {
    if (chosen(u)) {
      const Item& item = instance_.items[u.id];
      const Height floor = plain_ ? height : AlignUp(height, item.alignment);
      if (floor >= u.floor) {
        if (!plain_ && item.pinned() && floor > item.pin) return false;
        u.floor = floor;
        u.supported = supported;
        raised_.push_back(u);
        continue;
      }
    }
    *kept++ = u;
  }
  if (!plain_) {
    std::ranges::stable_sort(raised_, std::greater(), &Unplaced::floor);
  }
  // Merges from the back, into the space that the raised items left.
  auto out = pile.end();
  for (auto u = raised_.rbegin(); u != raised_.rend(); *--out = *u++) {
    while (kept != pile.begin() && kept[-1].floor < u->floor) *--out = *--kept;
  }
  return true;
}

bool Skyline::DeadEnd(int slice) {
  conflict_ = {slice, slice + 1};
  ++blame_[slice];
  gave_up_ = gave_up_ || patience_-- == 0;
  return false;
}

}  // namespace cucache::detail
