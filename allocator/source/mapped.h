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
  Status MapView(std::span<const Range> runs, Range* view) override;
  Status UnmapView(Range view) override;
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
  // Runs `make`, which fills in a key and a value, and on success records them.
  // The record is made first, so that nothing is lost if there is no memory.
  template <typename Map, typename Make>
  static Status Recorded(Map& records, Make make) {
    auto record = Map{typename Map::value_type{}}.extract(0);
    const Status status = make(record.key(), record.mapped());
    if (status == Status::kSuccess) records.insert(std::move(record));
    return status;
  }

  Status Reserve(std::size_t size, Range* reservation);
  Status ReserveArena(std::size_t least, Range* reservation);
  void Unreserve(Range reservation);
  enum class Step { kNone, kReserve, kMap, kGrant };
  // On failure it undoes what it can, and says which step failed.
  Status TryToMap(const Growth& growth, Obtained* got, Step* failed);
  bool DeviceLacks(std::size_t bytes) const;
  Status MapChunks(Range range, std::size_t chunk_size);
  // Undoes whatever has been done for the chunks in `range`.
  Status DropChunks(Range range);
  Status UnmapAliasesIn(Range addresses);
  Status UnmapAliasesOf(Range memory);
  // Gives a segment, and if the driver does give one, stops mapping.
  Status FallBack(const char* what, Status refusal, const Growth& growth,
                  Obtained* got);
  void StopMapping(const char* what, Status refusal);
  void SetNote(std::string note);

  std::size_t reservation_size_ = 0;
  std::map<Address, std::size_t> reservations_;
  std::map<Address, Chunk> chunks_;
  std::map<Address, Range> aliases_;  // The chunk behind each view's mapping.
  Range undropped_;  // What a failed step has left mapped, to be tried again.
  std::atomic<bool> mapping_{true};
  mutable Lock note_lock_;
  std::string note_ CUCACHE_GUARDED_BY(note_lock_);
};

}  // namespace cucache::detail
