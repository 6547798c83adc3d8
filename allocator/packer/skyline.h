// The exact planner: a depth-first search that stacks items from the bottom up.
//
// Any plan can be let fall until each item rests on the ground or on another,
// so only such plans are tried. Each unplaced item has a floor, the lowest it
// can still go, and each slice has the lowest floor of its items. In a valley
// of that skyline the search picks an item that rests on the valley's bottom,
// and either places it there or rules that it must rest on something yet to be
// placed. It turns back when a slice's items cannot be stacked on their floors
// within the capacity, and solves parts that no longer touch separately.
//
// A wrong turn near the root is costly, so attempts are short and random. Each
// starts with the slices and items with which earlier ones failed.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "packer/effort.h"
#include "packer/instance.h"

namespace cucache::detail {

class Skyline {
 public:
  // Memory and the depth of recursion grow with a part's size.
  static constexpr std::size_t kMaxItems = 1500;

  enum class Outcome { kFound, kImpossible, kGaveUp };

  // The instance has no neighbours.
  Skyline(const Instance& instance, Effort& effort);

  // Tries to place `part`, items that conflict with no others, within
  // `capacity`. It gives up after `patience` dead ends.
  Outcome Attempt(const std::vector<int>& part, Height capacity,
                  std::uint64_t patience);
  // Those of the part, after kFound.
  const Offsets& offsets() const { return offsets_; }

 private:
  struct Unplaced {
    Height floor;
    Height size;
    int begin;
    int end;
    int id;
    bool supported;  // Whether it may be placed at its floor.
  };
  using Pile = std::vector<Unplaced>;  // The highest floor first.

  struct Slices {
    int begin;
    int end;
  };
  // Floors in the slices `changed` rose, because of the items in `grounds`.
  struct Deduction {
    Slices changed;
    Slices grounds;
  };
  struct Choice {
    Slices valley;
    int slice;
  };

  // What an attempt likes in an item. No one mixture suits every problem.
  struct Taste {
    double length;
    double size;
    double flush_side;  // For each end at the side of the valley.
    double flush_top;   // For each side on which the skyline meets its top.
  };

  // False means that the pile cannot be placed, or that the attempt gave up.
  bool Solve(std::size_t depth);
  bool Descend(std::size_t depth);
  bool SolveParts(const std::vector<Slices>& parts, std::size_t depth);
  static Slices Span(const Pile& pile);
  bool Survey(const Pile& pile, Slices all);
  std::vector<Slices> Parts(const Pile& pile, Slices all);
  void FindValleys(Slices all);
  bool LiftUnsupported(Pile& pile, bool* lifted);
  Choice ChooseSlice(const Pile& pile, Slices all);
  std::size_t ChooseItem(const Pile& pile, Choice choice, Slices all);
  bool Place(std::size_t index, Pile& pile);
  bool Postpone(std::size_t index, Pile& pile);
  template <class Predicate>
  bool Raise(Pile& pile, Height height, bool supported, Predicate chosen);
  bool DeadEnd(int slice);

  const Instance& instance_;
  Effort& effort_;
  bool plain_;  // No pin or alignment has any effect.
  Offsets offsets_;
  Offsets remembered_;  // From the last time that each item's part was solved.
  std::deque<Pile> piles_;  // One for each depth.
  // The dead ends in each slice, and with each item too high; old ones fade.
  std::vector<double> blame_;
  std::vector<double> item_blame_;

  // Of this attempt.
  Height capacity_ = 0;
  std::uint64_t patience_ = 0;
  bool gave_up_ = false;
  // The last failure follows from the items in these slices alone.
  Slices conflict_{};
  std::vector<Deduction> deductions_;  // On the way from the root.
  Taste taste_{};
  std::vector<double> jitter_;  // For each slice: breaks ties.

  // Of the pile last surveyed, for each slice.
  std::vector<Height> floors_;
  std::vector<Height> room_;  // The capacity less the unplaced bytes.
  std::vector<int> counts_;
  std::vector<Slices> valleys_;
  Pile raised_;
};

}  // namespace cucache::detail
