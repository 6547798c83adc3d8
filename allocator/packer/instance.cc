#include "packer/instance.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>

#include "cucache/error.h"

namespace cucache::detail {
namespace {

std::vector<Item> CheckedItems(const PlanProblem& problem) {
  std::vector<Item> items;
  items.reserve(problem.buffers.size());
  std::size_t room = kMaxHeight;
  std::size_t highest_pin = 0;
  for (const PlanBuffer& buffer : problem.buffers) {
    const auto name = [&] { return DescribeBuffer(problem, items.size()); };
    if (buffer.lifetime && buffer.lifetime->last < buffer.lifetime->first) {
      throw InvalidArgument(name() + " ends before it starts");
    }
    if (buffer.alignment == 0) {
      throw InvalidArgument(name() + " has an alignment of 0; 1 means none");
    }
    const std::size_t pin = buffer.offset.value_or(0);
    if (pin % buffer.alignment != 0) {
      throw InvalidArgument(name() + " is pinned at " + std::to_string(pin) +
                            ", which is not a multiple of its alignment, " +
                            std::to_string(buffer.alignment));
    }
    const std::size_t rise = pin - std::min(pin, highest_pin);
    highest_pin += rise;
    for (const std::size_t part : {buffer.bytes, buffer.alignment - 1, rise}) {
      if (part > room) {
        throw SizeOverflow("the sum of sizes, alignments and pins overflows " +
                           ("at " + name()) + ": it must be below 2^62");
      }
      room -= part;
    }
    Item& item = items.emplace_back();
    item.size = static_cast<Height>(buffer.bytes);
    item.alignment = static_cast<Height>(buffer.alignment);
    if (buffer.offset) item.pin = static_cast<Height>(pin);
  }
  return items;
}

// A slice closes wherever an end follows a start. Returns their number.
int CutSlices(const PlanProblem& problem, std::vector<Item>& items) {
  std::vector<std::tuple<std::int64_t, bool, std::size_t>> events;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::optional<Lifetime>& lifetime = problem.buffers[i].lifetime;
    if (!lifetime || items[i].size == 0) continue;
    events.emplace_back(lifetime->first, false, i);
    events.emplace_back(lifetime->last, true, i);
  }
  std::sort(events.begin(), events.end());
  int slices = 0;
  bool open = false;
  for (const auto& [step, is_end, i] : events) {
    if (is_end && open) ++slices;
    open = !is_end;
    (is_end ? items[i].end : items[i].begin) = slices;
  }
  return slices;
}

Height CommonUnit(const std::vector<Item>& items) {
  Height unit = 0;
  for (const Item& item : items) {
    unit = std::gcd(unit, std::gcd(item.size, std::max<Height>(item.pin, 0)));
  }
  // Rounding a multiple of the unit up to an alignment gives another only if
  // one of the two divides the other.
  for (Height before = 0; before != unit;) {
    before = unit;
    for (const Item& item : items) {
      if (unit % item.alignment != 0) unit = std::gcd(unit, item.alignment);
    }
  }
  return std::max<Height>(unit, 1);
}

}  // namespace

Instance::Instance(const PlanProblem& problem)
    : items(CheckedItems(problem)), unit(CommonUnit(items)) {
  loads.resize(CutSlices(problem, items) + 1);
  for (const Item& item : items) {
    loads[item.begin] += item.size;
    loads[item.end] -= item.size;
    lower_bound =
        std::max(lower_bound, std::max<Height>(item.pin, 0) + item.size);
  }
  loads.pop_back();
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  for (const Height load : loads) lower_bound = std::max(lower_bound, load);

  for (const auto& [a, b] : problem.conflicts) {
    if (std::max(a, b) >= items.size()) {
      throw InvalidArgument(
          "a conflict names buffer " + std::to_string(std::max(a, b)) +
          ", but there are only " + std::to_string(items.size()));
    }
    if (a == b || items[a].size == 0 || items[b].size == 0 ||
        items[a].SharesSlice(items[b])) {
      continue;
    }
    items[a].neighbours.push_back(static_cast<int>(b));
    items[b].neighbours.push_back(static_cast<int>(a));
    lower_bound = std::max(lower_bound, items[a].size + items[b].size);
    has_neighbours = true;
  }
}

Height Instance::Total(const Offsets& offsets) const {
  Height total = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    total = std::max(total, offsets[i] + items[i].size);
  }
  return total;
}

std::string DescribeBuffer(const PlanProblem& problem, std::size_t index) {
  const std::string& name = problem.buffers[index].name;
  return "buffer " + (name.empty() ? std::to_string(index) : "'" + name + "'");
}

}  // namespace cucache::detail
