#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "trace/read/pickle.h"
#include "trace/trace.h"

namespace cucache::trace {

// What PyTorch's allocator holds on one device. A snapshot gives the final
// state, and undoing its events gives each earlier one.
class SnapshotState {
 public:
  struct Block {
    std::uint64_t bytes = 0;  // As requested.
    std::uint64_t stream = 0;
    Pickle::Value frames;
  };

  // An address of 0 is one that the file does not give. Those count only in the
  // totals.
  void AddSegment(std::uint64_t address, std::uint64_t bytes);
  void AddBlock(std::uint64_t address, const Block& block);
  void Undo(std::string_view action, std::uint64_t address, const Block& block);

  // Gives a block the frames of the event that allocated it, if it has none.
  void Explain(std::uint64_t address, Pickle::Value frames);

  std::uint64_t reserved_bytes() const { return AtLeastZero(reserved_); }
  std::uint64_t live_bytes() const { return AtLeastZero(live_); }
  const std::map<std::uint64_t, Block>& blocks() const { return blocks_; }

  // Every segment, as live blocks and the free spans between them.
  std::vector<Span> Layout(
      const std::function<std::uint32_t(Pickle::Value frames)>& site) const;

 private:
  static std::uint64_t AtLeastZero(std::uint64_t wrapped) {
    return wrapped >> 63 != 0 ? 0 : wrapped;
  }
  void RemoveRange(std::uint64_t address, std::uint64_t bytes);

  // Unsigned, so that undoing events may wrap and come back.
  std::uint64_t reserved_ = 0;
  std::uint64_t live_ = 0;
  std::map<std::uint64_t, std::uint64_t> segments_;  // Sizes, by address.
  std::map<std::uint64_t, Block> blocks_;
};

}  // namespace cucache::trace
