#include "source/mapped.h"

#include <algorithm>

#include "policy/tuning.h"

namespace cucache::detail {

MappedSource::MappedSource(const SourceSettings& settings)
    : SegmentSource(settings) {
  DeviceInfo info;
  std::size_t granularity = 0;
  Status status = settings.driver.GetDeviceInfo(settings.device, &info);
  if (status == Status::kSuccess) {
    status = settings.driver.MappingGranularity(settings.device, &granularity);
  }
  if (status == Status::kNotSupported) {
    FallBack("the virtual memory API is not available", status);
    return;
  }
  settings.driver.Check(status, "start mapping memory");
  if (granularity > tuning::kPage) {
    FallBack("the device's pages are over 2 MiB", Status::kNotSupported);
  }
  // Twice the device, so that holes too small to use seldom matter.
  reservation_size_ = RoundUp(2 * info.total_bytes, tuning::kPage);
}

void MappedSource::SetNote(std::string note) {
  const Locked lock(note_lock_);
  note_ = std::move(note);
}

void MappedSource::FallBack(const char* what, Status status) {
  SetNote(std::string("using segments, as ") + what + ": " +
          settings_.driver.Describe(status));
  mapping_ = false;
}

Status MappedSource::Reserve(std::size_t least, Range* reservation) {
  void* pointer = nullptr;
  const std::size_t wanted = std::max(reservation_size_, least);
  std::size_t size = wanted;
  for (;;) {
    const Status status = Call(&Driver::ReserveAddresses, size, &pointer);
    if (status == Status::kSuccess) break;
    if (size == least) return status;
    size = std::max(RoundDown(size / 4, tuning::kPage), least);
  }
  if (size < wanted) {
    reservation_size_ = size;
    SetNote("a large reservation of addresses was refused; reserving " +
            FormatBytes(size) + " at a time");
  }
  *reservation = {AddressOf(pointer), size};
  reservations_[reservation->address] = size;
  Announce(*reservation);
  return Status::kSuccess;
}

void MappedSource::Unreserve(Range reservation) {
  Retract(reservation.address);
  Undo(&Driver::FreeAddresses, PointerTo(reservation.address),
       reservation.size);
  reservations_.erase(reservation.address);
}

Status MappedSource::Obtain(const Growth& growth, Shape /*shape*/,
                            Obtained* got) {
  if (growth.chunk_size == 0 || (growth.at == 0 && !mapping_)) {
    return Allocate({growth.bytes}, got);
  }
  *got = {{growth.at, growth.bytes}, growth.chunk_size};
  if (growth.at == 0) {
    const Status status = Reserve(growth.bytes, &got->reservation);
    if (status != Status::kSuccess) {
      // A segment shows whether it was addresses that were refused, or the
      // device that has failed.
      const Status instead = Allocate({growth.bytes}, got);
      if (instead == Status::kSuccess) {
        FallBack("addresses could not be reserved", status);
      }
      return instead;
    }
    got->memory.address = got->reservation.address;
  }
  const Status status = MapChunks(got->memory, growth.chunk_size);
  if (status != Status::kSuccess && growth.at == 0) Unreserve(got->reservation);
  return status;
}

Status MappedSource::MapChunks(Range range, std::size_t chunk_size) {
  Status status = Status::kSuccess;
  Range mapped{range.address, 0};
  while (mapped.size < range.size && status == Status::kSuccess) {
    Chunk chunk{std::min(chunk_size, range.size - mapped.size), 0};
    status = Call(&Driver::CreatePhysical, chunk.size, &chunk.handle);
    if (status != Status::kSuccess) break;
    status =
        Call(&Driver::Map, PointerTo(mapped.end()), chunk.size, chunk.handle);
    if (status == Status::kSuccess) {
      chunks_[mapped.end()] = chunk;
      mapped.size += chunk.size;
    } else {
      Undo(&Driver::ReleasePhysical, chunk.handle);
    }
  }
  if (status == Status::kSuccess) {
    status = Call(&Driver::GrantAccess, PointerTo(range.address), range.size);
  }
  if (status != Status::kSuccess && mapped.size > 0) {
    Undo(&Driver::Unmap, PointerTo(mapped.address), mapped.size);
    ReleaseChunks(mapped);
  }
  return status;
}

void MappedSource::ReleaseChunks(Range range) {
  auto chunk = chunks_.lower_bound(range.address);
  while (chunk != chunks_.end() && chunk->first < range.end()) {
    Undo(&Driver::ReleasePhysical, chunk->second.handle);
    chunk = chunks_.erase(chunk);
  }
}

Status MappedSource::Return(Range range) {
  if (IsSegment(range.address)) return SegmentSource::Return(range);
  Status status = UnmapAliasesOf(range);
  if (status == Status::kSuccess) {
    status = Undo(&Driver::Unmap, PointerTo(range.address), range.size);
  }
  if (status == Status::kSuccess) ReleaseChunks(range);
  return status;
}

void MappedSource::ReturnAll() {
  UnmapAliasesOf({0, SIZE_MAX});
  aliases_.clear();
  views_.clear();
  view_room_ = {};
  for (const auto& [address, chunk] : chunks_) {
    Undo(&Driver::Unmap, PointerTo(address), chunk.size);
  }
  ReleaseChunks({0, SIZE_MAX});
  while (!reservations_.empty()) {
    const auto [address, size] = *reservations_.begin();
    Unreserve({address, size});
  }
  SegmentSource::ReturnAll();
}

void MappedSource::FillStats(CuAllocatorStats* stats) const {
  SegmentSource::FillStats(stats);
  const Locked lock(note_lock_);
  stats->note = note_;
}

std::unique_ptr<MemorySource> MakeMappedSource(const SourceSettings& settings) {
  return std::make_unique<MappedSource>(settings);
}

}  // namespace cucache::detail
