// From an address to its block. Cached blocks stay in the table, so a hit does
// no hashing and a free does one look-up.
#pragma once

#include <vector>

#include "core/block.h"

namespace cucache::detail {

class PointerTable {
 public:
  PointerTable() { Clear(); }

  Block* Find(Address address) const {
    Block* block = slots_[Slot(address)];
    while (block != nullptr && block->address != address) block = block->chain;
    return block;
  }

  void Insert(Block* block) {
    if (--room_ < 0) [[unlikely]] {
      Grow();
    }
    Chain(block);
  }

  void Remove(Block* block) {
    Block** link = &slots_[Slot(block->address)];
    while (*link != block) link = &(*link)->chain;
    *link = block->chain;
    ++room_;
  }

  std::size_t count() const { return slots_.size() / 2 - room_; }
  std::size_t host_bytes() const { return slots_.capacity() * sizeof(void*); }
  void Clear();
  void SelfCheck() const;

 private:
  // Scatters each 64 KiB of addresses but keeps their order, so that in a table
  // too big for the CPU's cache, neighbouring blocks share its lines.
  std::size_t Slot(Address address) const {
    const std::uint64_t scatter = (address >> 16) * multiplier_ >> 24;
    return (scatter + address) >> 8 & mask_;
  }

  void Chain(Block* block) {
    Block*& slot = slots_[Slot(block->address)];
    block->chain = slot;
    slot = block;
  }

  void Grow() noexcept;

  std::vector<Block*> slots_;
  std::size_t mask_ = 0;
  // From memory it takes one instruction less than as a constant.
  std::uint64_t multiplier_ = 0x9E3779B97F4A7C15;
  std::ptrdiff_t room_ = 0;  // Until it is half full.
};

}  // namespace cucache::detail
