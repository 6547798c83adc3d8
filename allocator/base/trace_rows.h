// The rows of a trace, in format 2 of docs/traces.md, for the recorder and for
// `cucache convert`. The library exports none of this, so it is all in the
// header.
//
// A row is a head, which differs for each event, and a tail, which seldom does.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "cucache/types.h"

namespace cucache::detail {

// The cell of a column whose default is 0.
inline std::string CellUnlessZero(std::uint64_t number) {
  return number == 0 ? "" : std::to_string(number);
}

inline std::string HeaderRow(bool stacks) {
  return std::string(
             "op,id,bytes,rows,stream,thread,device,kind,tag,alignment") +
         (stacks ? ",stack\n" : "\n");
}

inline std::string FrameRow(std::uint64_t id, std::string_view name,
                            std::uint64_t caller) {
  return "frame," + std::to_string(id) + ",,,,,,," + CsvText(name) + ",," +
         CellUnlessZero(caller) + "\n";
}

// A row that is only a word, or a word and a text.
inline std::string TextRow(std::string_view op, std::string_view text,
                           bool stacks) {
  return std::string(op) + ",,,,,,,," + (text.empty() ? "" : CsvText(text)) +
         (stacks ? ",,\n" : ",\n");
}

// How a call named its stream.
struct RowStream {
  enum class Form : std::uint8_t {
    kStream,  // A cucache::Stream, or with the number 0 the thread's default.
    kRaw,
    kLegacy,
    kDeferred,
    kSynchronous,
  };
  static constexpr std::array<std::string_view, 5> kWords{"", "raw", "legacy",
                                                          "deferred", "sync"};

  Form form = Form::kStream;
  std::uint64_t number = 0;  // Only the first two forms have one.

  std::string Text() const {
    return std::string(kWords[static_cast<int>(form)]) +
           (form <= Form::kRaw ? std::to_string(number) : "");
  }
  friend auto operator<=>(const RowStream&, const RowStream&) = default;
};

struct RowHead {
  static constexpr std::size_t kLongest = 72;

  std::string_view op;
  std::uint64_t id = 0;                  // 0 where the row is about no block.
  std::optional<std::uint64_t> bytes{};  // None for a free or a use.
  std::uint64_t rows = 1;

  // Returns the end of what it wrote. It takes no host memory, since the
  // recorder writes one for every call.
  char* Put(char* out) const {
    const auto cell = [&](bool given, std::uint64_t number) {
      // The narrower type is quicker to divide.
      const auto narrow = static_cast<std::uint32_t>(number);
      if (given) {
        out = number == narrow ? std::to_chars(out, out + 20, narrow).ptr
                               : std::to_chars(out, out + 20, number).ptr;
      }
      *out++ = ',';
    };
    out = std::copy(op.begin(), op.end(), out);
    *out++ = ',';
    cell(id != 0, id);
    cell(bytes.has_value(), bytes.value_or(0));
    cell(rows != 1, rows);
    return out;
  }
};

struct RowTail {
  RowStream stream;
  std::uint64_t thread = 0;
  std::optional<int> device{};  // A free or a use need not give it.
  MemoryKind kind = MemoryKind::kDevice;
  std::string_view tag{};
  std::uint64_t alignment = 0;
  std::uint64_t stack = 0;

  // `stacks` is as for HeaderRow.
  std::string Text(bool stacks) const {
    std::string text = stream.Text();
    (text += ',') += std::to_string(thread);
    (text += ',') += device ? std::to_string(*device) : "";
    (text += ',') += kind == MemoryKind::kDevice ? "" : Name(kind);
    (text += ',') += tag.empty() ? "" : CsvText(tag);
    (text += ',') += CellUnlessZero(alignment);
    if (stacks) (text += ',') += CellUnlessZero(stack);
    return text += '\n';
  }
};

}  // namespace cucache::detail
