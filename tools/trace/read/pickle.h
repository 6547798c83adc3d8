#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "trace/read/input.h"

namespace cucache::trace {

// The plain data in a Python pickle of protocol 2 to 5: numbers, text, lists,
// tuples and dicts. Every opcode that would import, call or build an object is
// refused, so nothing in a file is ever run.
class Pickle {
 public:
  static constexpr std::size_t kMaxValues = 250'000'000;
  static constexpr std::size_t kMaxContainers = 25'000'000;

  // Eight bytes, as a snapshot holds millions. Text and containers are indices,
  // so that the memo and cycles need no ownership.
  struct Value {
    enum Type : std::uint64_t {
      kOther,
      kTrue,
      kNumber,
      kWide,      // A number that needs all 64 bits: an index, like text.
      kNegative,  // Likewise, in two's complement.
      kText,
      kList,
      kDict,
    };
    Type type : 3 = kOther;
    std::uint64_t payload : 61 = 0;
  };

  // Reads all of `input`, which must outlive this. Throws InvalidArgument.
  explicit Pickle(Input& input);

  Value root() const { return root_; }
  // Each gives an empty answer for a value of another type. Numbers are those
  // below 2^64; a tuple is a list.
  std::optional<std::uint64_t> Number(Value value) const;
  // Also takes a negative number, as a pointer that was written signed.
  std::optional<std::uint64_t> Address(Value value) const;
  std::string_view Text(Value value) const;
  std::span<const Value> List(Value value) const;
  // For dicts that are records: looks at the first 64 keys alone.
  Value Field(Value dict, std::string_view key) const;

 private:
  class Machine;

  std::vector<std::uint64_t> wide_;
  std::vector<std::string_view> texts_;
  std::vector<std::vector<Value>> containers_;  // A dict: key, value, key...
  Value root_;
};

}  // namespace cucache::trace
