// `mapped`: each region is a reservation of addresses, at first one hole.
// Chunks of physical memory are mapped into holes, and a chunk goes back when
// it lies within a free span. Where that cannot be done, it falls back to
// segments.
#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "pool/segment_source.h"

namespace cucache::detail {
namespace {

// For Growth::at. No hole starts there, as it is not aligned.
constexpr Address kSegmentInstead = 1;

void* Pointer(Address address) { return reinterpret_cast<void*>(address); }

class MappedSource : public SegmentSource {
 public:
  explicit MappedSource(const SourceContext& context);

  Growth Plan(const Need& need, Lane& lane, std::size_t room) override;
  Status Grow(const Need& need, const Growth& growth, Block** fresh) override;
  bool releases_parts() const override { return mapping_; }
  std::size_t smallest_release() const override {
    return std::min(granularity_, SegmentSource::smallest_release());
  }
  std::size_t Releasable(Address start, std::size_t size) const override;
  Block* ClaimReleasable(Lane& lane, Block* span, std::size_t enough,
                         std::size_t most) override;
  Status Release(Block* block) override;
  void ReleaseAll() override;
  Source Describe(std::string* note) const override;

 private:
  struct Chunk {
    std::size_t size;
    PhysicalHandle handle;
  };
  using Chunks = std::map<Address, Chunk>;

  bool IsMapped(Address address) const {
    const auto after = reservations_.upper_bound(address);
    return after != reservations_.begin() &&
           address - std::prev(after)->first < std::prev(after)->second;
  }
  Status Reserve(const Growth& growth, Address* address);
  Status MapChunks(Address start, std::size_t bytes);
  Status Unmap(Address start, std::size_t bytes);
  void DropChunks(Address start, std::size_t bytes);
  void FallBack(const char* what, Status status);

  // Calls `member` of the driver for this device, and counts it.
  template <typename Member, typename... Args>
  Status Call(Member member, Args... args) {
    return context_.meter.Run(
        [&] { return (context_.driver.*member)(context_.device, args...); });
  }
  template <typename Member, typename... Args>
  Status Insist(Member member, Args... args) {
    return context_.meter.Insist(
        [&] { return (context_.driver.*member)(context_.device, args...); });
  }

  std::size_t granularity_ = kPage;
  std::size_t reservation_size_ = 0;
  std::map<Address, std::size_t> reservations_;
  std::map<Address, Block*> holes_;
  Chunks chunks_;
  // Changed with the heap's lock held, for Describe.
  bool mapping_ = true;
  std::string note_;
};

MappedSource::MappedSource(const SourceContext& context)
    : SegmentSource(context) {
  DeviceInfo info;
  std::size_t granularity = 0;
  Status status = context.driver.GetDeviceInfo(context.device, &info);
  if (status == Status::kSuccess) {
    status = context.driver.MappingGranularity(context.device, &granularity);
  }
  if (status == Status::kNotSupported) {
    FallBack("the virtual memory API is not available", status);
    return;
  }
  context.driver.Check(status, "start mapping memory");
  granularity_ = std::max(granularity, kPage);
  // Twice the device, so that holes too small to use seldom matter.
  reservation_size_ = RoundUp(2 * info.total_bytes, granularity_);
}

void MappedSource::FallBack(const char* what, Status status) {
  std::string note = std::string("using segments, as ") + what + ": " +
                     context_.driver.Describe(status);
  const std::lock_guard lock(context_.heap.lock());
  mapping_ = false;
  note_ = std::move(note);
}

Growth MappedSource::Plan(const Need& need, Lane& lane, std::size_t room) {
  const Zone zone = ZoneOf(need.size);
  const std::size_t ample = zone == kSmallZone
                                ? 0
                                : std::min(room, context_.heap.held() / 128) /
                                      granularity_ * granularity_;
  // The hole that needs the least mapped, given the lane's spans beside it.
  Growth best{0, zone, 0};
  const Block* best_hole = nullptr;
  for (const auto& [address, hole] : holes_) {
    if (hole->zone != zone) continue;
    const Block* first = lane.spans.Has(hole->left) ? hole->left : hole;
    const Address end =
        first->address + first->Padding(need.alignment) + need.size;
    const Address reach =
        lane.spans.Has(hole->right) ? hole->right->end() : hole->end();
    if (end > reach) continue;
    const std::size_t bytes =
        std::min(hole->size,
                 RoundUp(std::max(end, address + 1) - address, granularity_));
    if (best_hole == nullptr || bytes < best.bytes) {
      best = {bytes, zone, address};
      best_hole = hole;
    }
  }
  if (best_hole != nullptr) {
    best.bytes = std::min(best_hole->size, std::max(best.bytes, ample));
    return best;
  }
  if (!mapping_ || (room < granularity_ && need.size <= kMiB)) {
    Growth segment = SegmentSource::Plan(need, lane, room);
    segment.at = kSegmentInstead;
    return segment;
  }
  return {std::max(RoundUp(need.size, granularity_), ample), zone, 0};
}

Status MappedSource::Reserve(const Growth& growth, Address* address) {
  void* pointer = nullptr;
  std::size_t size = std::max(reservation_size_, growth.bytes);
  bool reduced = false;
  for (;; reduced = true) {
    const Status status = Call(&Driver::ReserveAddresses, size, &pointer);
    if (status == Status::kSuccess) break;
    if (size == growth.bytes) return status;
    size = std::max(RoundUp(size / 4, granularity_), growth.bytes);
  }
  *address = reinterpret_cast<Address>(pointer);
  reservations_[*address] = size;
  if (context_.nvtx) context_.driver.AnnounceHeap(pointer, size);

  const std::lock_guard lock(context_.heap.lock());
  if (reduced) {
    reservation_size_ = size;
    note_ = "a large reservation of addresses was refused; reserving " +
            FormatBytes(size) + " at a time";
  }
  Block* hole = context_.heap.arena().AddRegion(*address, size, growth.zone);
  hole->state = Block::kHole;
  holes_[*address] = hole;
  return Status::kSuccess;
}

Status MappedSource::Grow(const Need& need, const Growth& growth,
                          Block** fresh) {
  if (growth.at == kSegmentInstead) {
    return SegmentSource::Grow(need, growth, fresh);
  }
  Address start = growth.at;
  if (start == 0) {
    const Status status = Reserve(growth, &start);
    if (status != Status::kSuccess) {
      // A segment shows whether it was addresses that were refused, or the
      // device that has failed.
      const Status instead = SegmentSource::Grow(need, growth, fresh);
      if (instead == Status::kSuccess) {
        FallBack("addresses could not be reserved", status);
      }
      return instead;
    }
  }
  const Status status = MapChunks(start, growth.bytes);
  if (status != Status::kSuccess) return status;

  const std::lock_guard lock(context_.heap.lock());
  Block* block = holes_.extract(start).mapped();
  if (block->size > growth.bytes) {
    holes_[start + growth.bytes] =
        context_.heap.arena().Split(block, growth.bytes);
  }
  block->state = Block::kClaimed;
  context_.heap.CountObtained(growth.bytes, growth.bytes);
  *fresh = block;
  return status;
}

Status MappedSource::MapChunks(Address start, std::size_t bytes) {
  // A chunk is the unit of return, and costs two calls each way.
  const std::size_t chunk_size = RoundUp(
      std::max(context_.heap.held() / 64, bytes / 16) + 1, granularity_);
  Status status = Status::kSuccess;
  std::size_t mapped = 0;
  while (mapped < bytes && status == Status::kSuccess) {
    Chunk chunk{std::min(chunk_size, bytes - mapped), 0};
    status = Call(&Driver::CreatePhysical, chunk.size, &chunk.handle);
    if (status != Status::kSuccess) break;
    status =
        Call(&Driver::Map, Pointer(start + mapped), chunk.size, chunk.handle);
    if (status == Status::kSuccess) {
      chunks_[start + mapped] = chunk;
      mapped += chunk.size;
    } else {
      Insist(&Driver::ReleasePhysical, chunk.handle);
    }
  }
  if (status == Status::kSuccess) {
    status = Call(&Driver::GrantAccess, Pointer(start), bytes);
  }
  if (status != Status::kSuccess && mapped > 0) {
    Unmap(start, mapped);
    DropChunks(start, mapped);
  }
  return status;
}

Status MappedSource::Unmap(Address start, std::size_t bytes) {
  return Insist(&Driver::Unmap, Pointer(start), bytes);
}

void MappedSource::DropChunks(Address start, std::size_t bytes) {
  auto chunk = chunks_.lower_bound(start);
  while (chunk != chunks_.end() && chunk->first < start + bytes) {
    Insist(&Driver::ReleasePhysical, chunk->second.handle);
    chunk = chunks_.erase(chunk);
  }
}

std::size_t MappedSource::Releasable(Address start, std::size_t size) const {
  if (!IsMapped(start)) return SegmentSource::Releasable(start, size);
  std::size_t bytes = 0;
  for (auto chunk = chunks_.lower_bound(start);
       chunk != chunks_.end() &&
       chunk->first + chunk->second.size <= start + size;
       ++chunk) {
    bytes += chunk->second.size;
  }
  return bytes;
}

Block* MappedSource::ClaimReleasable(Lane& lane, Block* span,
                                     std::size_t enough, std::size_t most) {
  if (!IsMapped(span->address)) {
    return SegmentSource::ClaimReleasable(lane, span, enough, most);
  }
  // From the top down, since blocks are cut from the bottom of a span.
  Address start = 0;
  Address end = 0;
  for (auto chunk =
           std::make_reverse_iterator(chunks_.lower_bound(span->end()));
       chunk != chunks_.rend() && chunk->first >= span->address; ++chunk) {
    const Address chunk_end = chunk->first + chunk->second.size;
    if (chunk_end > span->end()) continue;
    const Address top = end != 0 ? end : chunk_end;
    if (top - chunk->first > most) break;
    start = chunk->first;
    end = top;
    if (end - start >= enough) break;
  }
  if (end == 0) return nullptr;

  Arena& arena = context_.heap.arena();
  lane.spans.Remove(span);
  if (end < span->end()) lane.spans.Add(arena.Split(span, end - span->address));
  if (start == span->address) return span;
  Block* block = arena.Split(span, start - span->address);
  lane.spans.Add(span);
  return block;
}

Status MappedSource::Release(Block* block) {
  if (!IsMapped(block->address)) return SegmentSource::Release(block);
  const Status status = Unmap(block->address, block->size);
  if (status != Status::kSuccess) return status;
  DropChunks(block->address, block->size);

  const std::lock_guard lock(context_.heap.lock());
  context_.heap.CountReturned(block->size, block->size);
  block->state = Block::kHole;
  if (block->right != nullptr && block->right->state == Block::kHole) {
    holes_.erase(block->right->address);
    context_.heap.arena().Join(block);
  }
  if (block->left != nullptr && block->left->state == Block::kHole) {
    context_.heap.arena().Join(block->left);
  } else {
    holes_[block->address] = block;
  }
  return status;
}

void MappedSource::ReleaseAll() {
  for (const auto& [address, chunk] : chunks_) {
    Unmap(address, chunk.size);
    Insist(&Driver::ReleasePhysical, chunk.handle);
  }
  for (const auto& [address, size] : reservations_) {
    if (context_.nvtx) context_.driver.RetractHeap(Pointer(address));
    Insist(&Driver::FreeAddresses, Pointer(address), size);
  }
  chunks_.clear();
  holes_.clear();
  reservations_.clear();
  SegmentSource::ReleaseAll();
}

Source MappedSource::Describe(std::string* note) const {
  *note = note_;
  return mapping_ ? Source::kMapped : Source::kSegments;
}

}  // namespace

std::unique_ptr<MemorySource> MakeMappedSource(const SourceContext& context) {
  return std::make_unique<MappedSource>(context);
}

}  // namespace cucache::detail
