// `mapped`: addresses are reserved once, and chunks of physical memory are
// mapped into them on demand. Where that cannot be done, it gives segments.
#pragma once

#include <map>

#include "base/lock.h"
#include "base/retry.h"
#include "source/segments.h"

namespace cucache::detail {

class MappedSource : public SegmentSource {
 public:
  explicit MappedSource(const SourceSettings& settings);

  Source kind() const override {
    return mapping_ ? Source::kMapped : Source::kSegments;
  }
  Status Obtain(const Growth& growth, Shape shape, Obtained* got) override;
  Status Return(Range range) override;
  void ReturnAll() override;
  Status MapView(std::span<const Range> runs, ViewAddresses* view) override;
  Status UnmapView(const ViewAddresses& view) override;
  void FillStats(CuAllocatorStats* stats) const override;

 private:
  struct Chunk {
    std::size_t size;
    PhysicalHandle handle;
  };

  // For a call that undoes something, and so gets no later chance.
  template <typename Member, typename... Args>
  Status Undo(Member member, Args... args) {
    return TryTwice([&] { return Call(member, args...); });
  }
  Status Reserve(std::size_t least, Range* reservation);
  void Unreserve(Range reservation);
  Status MapChunks(Range range, std::size_t chunk_size);
  void ReleaseChunks(Range range);
  // The next three are in mapped_views.cc.
  Status UnmapAliasesIn(Range addresses);
  Status UnmapAliasesOf(Range memory);
  void ForgetView(Address reservation);
  void FallBack(const char* what, Status status);
  void SetNote(std::string note);

  std::size_t reservation_size_ = 0;
  std::map<Address, std::size_t> reservations_;
  std::map<Address, Chunk> chunks_;
  // Views are laid end to end in reservations of their own, and their addresses
  // are not used again.
  ViewAddresses view_room_;               // What is left of the latest.
  std::map<Address, std::size_t> views_;  // How many each has.
  std::map<Address, Range> aliases_;      // The chunk behind each mapping.
  std::atomic<bool> mapping_{true};
  mutable Lock note_lock_;
  std::string note_ CUCACHE_GUARDED_BY(note_lock_);
};

}  // namespace cucache::detail
