// Blocks that were freed on no stream, and so may be in use on any stream of
// the device until it has been waited for. It takes no host memory.
#pragma once

#include "core/block.h"
#include "order/timeline.h"

namespace cucache::detail {

class HeldBack {
 public:
  HeldBack() { Clear(); }
  HeldBack(const HeldBack&) = delete;
  HeldBack& operator=(const HeldBack&) = delete;

  std::size_t bytes() const { return bytes_; }

  // `stamp` is on the device's timeline, and no earlier than the last.
  void Add(Block* block, std::uint64_t stamp) {
    block->stamp = stamp;
    block->next = nullptr;
    *end_ = block;
    end_ = &block->next;
    bytes_ += block->size;
  }

  // Takes out those that a wait has covered, oldest first.
  template <typename Take>
  void TakeFinished(const Timeline& device, Take take) {
    while (first_ != nullptr) {
      auto* block = static_cast<Block*>(first_);
      if (!device.Finished(block->stamp)) return;
      first_ = block->next;
      bytes_ -= block->size;
      take(block);
    }
    end_ = &first_;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Link* link = first_; link != nullptr; link = link->next) {
      visit(static_cast<const Block*>(link));
    }
  }

  void Clear() {
    first_ = nullptr;
    end_ = &first_;
    bytes_ = 0;
  }

 private:
  Link* first_;
  Link** end_;
  std::size_t bytes_;
};

}  // namespace cucache::detail
