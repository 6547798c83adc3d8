#include "trace/read/pickle.h"

#include <algorithm>
#include <string>

#include "trace/read/load.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

// Python fills containers a thousand items at a time.
constexpr std::size_t kMaxStack = 1'000'000;

enum Opcode : unsigned char {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

// GLOBAL, REDUCE, BUILD, INST, OBJ, PERSID, NEWOBJ, EXT and their variants.
constexpr std::string_view kCodeOpcodes = "cRbioPQ\x81\x82\x83\x84\x92\x93";

}  // namespace

// The pickle virtual machine, less everything that touches Python.
class Pickle::Machine {
 public:
  Machine(Input& input, Pickle& pickle)
      : input_(input), pickle_(pickle), data_(input.ReadAll()) {}

  Value Run() {
    while (true) {
      opcode_at_ = at_;
      const auto opcode = static_cast<Opcode>(Read(1));
      if (opcode == kStop) return Top();
      Step(opcode);
    }
  }

 private:
  void Step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case kProto:           Take(1); break;
      case kFrame:           Take(8); break;
      case kMark:            PushMark(); break;
      case kPop:             stack_.resize(Last(1)); break;
      case kPopMark:         stack_.resize(PopMark()); break;

      case kNone:
      case kNewFalse:        Push({}); break;
      case kNewTrue:         Push({Value::kTrue}); break;
      case kBinFloat:        Take(8); Push({}); break;
      case kBinInt1:         Push({Value::kNumber, Read(1)}); break;
      case kBinInt2:         Push({Value::kNumber, Read(2)}); break;
      case kBinInt:          PushSigned(4); break;
      case kLong1:           PushSigned(Read(1)); break;
      case kLong4:           PushSigned(Read(4)); break;
      case kShortBinBytes:
      case kShortBinUnicode: PushText(Read(1)); break;
      case kBinBytes:
      case kBinUnicode:      PushText(Read(4)); break;
      case kBinBytes8:
      case kByteArray8:
      case kBinUnicode8:     PushText(Read(8)); break;

      case kEmptyList:
      case kEmptySet:
      case kEmptyTuple:      Push(NewContainer(Value::kList)); break;
      case kEmptyDict:       Push(NewContainer(Value::kDict)); break;
      case kTuple1:
      case kTuple2:
      case kTuple3:          PushTuple(Last(opcode - kTuple1 + 1)); break;
      case kTuple:
      case kFrozenSet:       PushTuple(PopMark()); break;
      case kAppend:          Fill(Value::kList, Last(1)); break;
      case kAppends:
      case kAddItems:        Fill(Value::kList, PopMark()); break;
      case kSetItem:         Fill(Value::kDict, Last(2)); break;
      case kSetItems:        Fill(Value::kDict, PopMark()); break;

      case kMemoize:         Memoize(memo_.size()); break;
      case kBinPut:          Memoize(Read(1)); break;
      case kLongBinPut:      Memoize(Read(4)); break;
      case kBinGet:          Recall(Read(1)); break;
      case kLongBinGet:      Recall(Read(4)); break;
      default:               Refuse(opcode);
    }
    // clang-format on
  }

  std::string_view Take(std::uint64_t bytes) {
    if (bytes > data_.size() - at_) Fail("is truncated");
    at_ += bytes;
    return data_.substr(at_ - bytes, bytes);
  }

  std::uint64_t Read(int bytes) { return LittleEndian(Take(bytes)); }

  static std::uint64_t LittleEndian(std::string_view bytes) {
    std::uint64_t value = 0;
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
      value = value << 8 | static_cast<unsigned char>(*byte);
    }
    return value;
  }

  void CountValue() {
    if (++values_ > kMaxValues) OverLimit(kMaxValues, "value");
  }

  void Push(Value value) {
    if (stack_.size() == kMaxStack) OverLimit(kMaxStack, "loose value");
    CountValue();
    stack_.push_back(value);
  }

  void PushSigned(std::uint64_t length) {
    const std::string_view bytes = Take(length);
    std::uint64_t value = LittleEndian(bytes);
    const bool negative = !bytes.empty() && (bytes.back() & 0x80) != 0;
    // From 2^63 on, a ninth byte holds the sign.
    if (length > 9 || (length == 9 && bytes.back() != 0)) return Push({});
    if (!negative && value >> 61 == 0) return Push({Value::kNumber, value});
    if (negative && length < 8) value |= ~std::uint64_t{0} << 8 * length;
    Push({negative ? Value::kNegative : Value::kWide, pickle_.wide_.size()});
    pickle_.wide_.push_back(value);
  }

  void PushText(std::uint64_t length) {
    Push({Value::kText, pickle_.texts_.size()});
    pickle_.texts_.push_back(Take(length));
  }

  Value NewContainer(Value::Type type) {
    if (heights_.size() == kMaxContainers) {
      OverLimit(kMaxContainers, "container");
    }
    pickle_.containers_.emplace_back();
    heights_.push_back(1);
    return {type, heights_.size() - 1};
  }

  void PushMark() {
    if (marks_.size() == kMaxNesting) OverLimit(kMaxNesting, "nested level");
    marks_.push_back(stack_.size());
  }

  // PopMark and Last give the place in the stack where operands begin.
  std::size_t PopMark() {
    if (marks_.empty()) Fail("is corrupt: a mark is missing");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  std::size_t Last(std::size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) {
      Fail("is corrupt: a value is missing");
    }
    return stack_.size() - count;
  }

  Value Top() const { return stack_[Last(1)]; }

  void PushTuple(std::size_t first) {
    const Value tuple = NewContainer(Value::kList);
    MoveInto(tuple, first);
    Push(tuple);
  }

  void Fill(Value::Type type, std::size_t first) {
    if (first == 0 || stack_[first - 1].type != type ||
        (type == Value::kDict && (stack_.size() - first) % 2 != 0)) {
      Fail("is corrupt: items do not match their container");
    }
    MoveInto(stack_[first - 1], first);
  }

  void MoveInto(Value container, std::size_t first) {
    const std::span<const Value> items = std::span(stack_).subspan(first);
    std::uint8_t& height = heights_[container.payload];
    for (const Value item : items) {
      if (item.type < Value::kList) continue;
      const std::uint8_t below = heights_[item.payload];
      if (below == kMaxNesting) OverLimit(kMaxNesting, "nested level");
      height = std::max<std::uint8_t>(height, below + 1);
    }
    std::vector<Value>& contents = pickle_.containers_[container.payload];
    contents.insert(contents.end(), items.begin(), items.end());
    stack_.resize(first);
  }

  void Memoize(std::uint64_t index) {
    // Python numbers them in order, from 0 or from 1.
    if (index > memo_.size() + 1) Fail("is corrupt: its memo is out of order");
    CountValue();
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = Top();
  }

  void Recall(std::uint64_t index) {
    if (index >= memo_.size()) Fail("is corrupt: it refers to nothing");
    Push(memo_[index]);
  }

  [[noreturn]] void Refuse(Opcode opcode) const {
    const std::string name(1, static_cast<char>(opcode));
    Fail(kCodeOpcodes.find(name) == std::string_view::npos
             ? "is corrupt: " + Quoted(name) + " is not an opcode for data"
             : "would import or call Python code (opcode " + Quoted(name) +
                   "); only plain data is read, and nothing is run");
  }

  [[noreturn]] void OverLimit(std::size_t limit, std::string_view what) const {
    Fail("is over the limit of " + Counted(limit, what));
  }

  [[noreturn]] void Fail(const std::string& cause) const {
    input_.Fail("at byte " + std::to_string(opcode_at_) + ", the pickle " +
                cause);
  }

  const Input& input_;
  Pickle& pickle_;
  const std::string_view data_;
  std::size_t at_ = 0;
  std::size_t opcode_at_ = 0;
  std::size_t values_ = 0;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;  // Ascending, and none above the stack.
  std::vector<Value> memo_;
  std::vector<std::uint8_t> heights_;  // Of each container.
};

Pickle::Pickle(Input& input) { root_ = Machine(input, *this).Run(); }

std::optional<std::uint64_t> Pickle::Number(Value value) const {
  if (value.type == Value::kWide) return wide_[value.payload];
  if (value.type != Value::kNumber) return std::nullopt;
  return std::uint64_t{value.payload};
}

std::optional<std::uint64_t> Pickle::Address(Value value) const {
  if (value.type == Value::kNegative) return wide_[value.payload];
  return Number(value);
}

std::string_view Pickle::Text(Value value) const {
  return value.type == Value::kText ? texts_[value.payload] : "";
}

std::span<const Pickle::Value> Pickle::List(Value value) const {
  if (value.type != Value::kList) return {};
  return containers_[value.payload];
}

Pickle::Value Pickle::Field(Value dict, std::string_view key) const {
  if (dict.type != Value::kDict) return {};
  const std::vector<Value>& items = containers_[dict.payload];
  const std::size_t end = std::min<std::size_t>(items.size(), 128);
  for (std::size_t i = 0; i < end; i += 2) {
    if (Text(items[i]) == key) return items[i + 1];
  }
  return {};
}

}  // namespace cucache::trace
