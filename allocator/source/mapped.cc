#include "source/mapped.h"

#include <algorithm>
#include <new>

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
    StopMapping("the virtual memory API is not available", status);
    return;
  }
  settings.driver.Check(status, "start mapping memory");
  if (granularity > tuning::kPage) {
    StopMapping("the device's pages are over 2 MiB", Status::kNotSupported);
  }
  // Twice the device, so that holes too small to use seldom matter.
  reservation_size_ = RoundUp(2 * info.total_bytes, tuning::kPage);
}

void MappedSource::SetNote(std::string note) {
  const Locked lock(note_lock_);
  note_ = std::move(note);
}

void MappedSource::StopMapping(const char* what, Status refusal) {
  mapping_ = false;
  try {
    SetNote(std::string("using segments, as ") + what + ": " +
            settings_.driver.Describe(refusal));
  } catch (const std::bad_alloc&) {
    return;  // The report then says only which source is in effect.
  }
}

Status MappedSource::FallBack(const char* what, Status refusal,
                              const Growth& growth, Obtained* got) {
  // A segment shows whether it is mapping that is refused, or the device that
  // is full or has failed.
  const Status status = Allocate({growth.bytes}, got);
  if (status == Status::kSuccess) StopMapping(what, refusal);
  return status;
}

Status MappedSource::Reserve(std::size_t size, Range* reservation) {
  return Recorded(reservations_, [&](Address& address, std::size_t& bytes) {
    void* pointer = nullptr;
    const Status status = Call(&Driver::ReserveAddresses, size, &pointer);
    if (status != Status::kSuccess) return status;
    *reservation = {address = AddressOf(pointer), bytes = size};
    Announce(*reservation);
    return status;
  });
}

Status MappedSource::ReserveArena(std::size_t least, Range* reservation) {
  for (std::size_t size = std::max(reservation_size_, least);;) {
    const Status status = Reserve(size, reservation);
    if (status == Status::kSuccess || size == least) return status;
    size = std::max(RoundDown(size / 4, tuning::kPage), least);
    reservation_size_ = size;
    SetNote("a large reservation of addresses was refused; reserving " +
            FormatBytes(size) + " at a time");
  }
}

void MappedSource::Unreserve(Range reservation) {
  Retract(reservation.address);
  Undo(&Driver::FreeAddresses, PointerTo(reservation.address),
       reservation.size);
  reservations_.erase(reservation.address);
}

Status MappedSource::Obtain(const Growth& growth, Shape /*shape*/,
                            Obtained* got) {
  if (growth.chunk_size == 0) return Allocate({growth.bytes}, got);
  for (;;) {
    Step failed = Step::kNone;
    const Status status = TryToMap(growth, got, &failed);
    if (status == Status::kSuccess) return status;
    if (failed == Step::kReserve) {
      return FallBack("addresses could not be reserved", status, growth, got);
    }
    if (status == Status::kOutOfMemory || DeviceLacks(growth.bytes)) {
      return Status::kOutOfMemory;
    }
    if (failed != Step::kGrant || undropped_.size != 0) return status;
    const char* loss =
        settings_.driver.LowerMappingDemands(settings_.device, status);
    if (loss == nullptr) {
      return FallBack("access to mapped memory was refused", status, growth,
                      got);
    }
    SetNote(std::string("a grant of access was refused, so ") + loss);
  }
}

// Some drivers report a full device by other codes.
bool MappedSource::DeviceLacks(std::size_t bytes) const {
  std::size_t available = 0;
  std::size_t total = 0;
  return settings_.driver.MemoryInfo(settings_.device, &available, &total) ==
             Status::kSuccess &&
         available < bytes;
}

Status MappedSource::TryToMap(const Growth& growth, Obtained* got,
                              Step* failed) {
  Status status = DropChunks(undropped_);
  if (status != Status::kSuccess) return status;
  undropped_ = {};

  *got = {{growth.at, growth.bytes}, growth.chunk_size};
  if (growth.at == 0) {
    *failed = Step::kReserve;
    status = ReserveArena(growth.bytes, &got->reservation);
    if (status != Status::kSuccess) return status;
    got->memory.address = got->reservation.address;
  }
  const auto undo = [&] {
    if (DropChunks(got->memory) != Status::kSuccess) {
      undropped_ = got->memory;
    } else if (growth.at == 0) {
      Unreserve(got->reservation);
    }
  };
  try {
    *failed = Step::kMap;
    status = MapChunks(got->memory, growth.chunk_size);
    if (status == Status::kSuccess) {
      *failed = Step::kGrant;
      status = Call(&Driver::GrantAccess, PointerTo(got->memory.address),
                    growth.bytes);
    }
  } catch (...) {
    undo();
    throw;
  }
  if (status == Status::kSuccess) {
    Tell(got->memory, true);
  } else {
    undo();
  }
  return status;
}

Status MappedSource::MapChunks(Range range, std::size_t chunk_size) {
  for (Address at = range.address; at < range.end(); at += chunk_size) {
    const Status mapped = Recorded(chunks_, [&](Address& start, Chunk& chunk) {
      start = at;
      chunk.size = std::min(chunk_size, range.end() - at);
      Status status = Call(&Driver::CreatePhysical, chunk.size, &chunk.handle);
      if (status != Status::kSuccess) return status;
      status = Call(&Driver::Map, PointerTo(at), chunk.size, chunk.handle);
      if (status != Status::kSuccess) {
        Undo(&Driver::ReleasePhysical, chunk.handle);
      }
      return status;
    });
    if (mapped != Status::kSuccess) return mapped;
  }
  return Status::kSuccess;
}

Status MappedSource::DropChunks(Range range) {
  const auto first = chunks_.lower_bound(range.address);
  const auto end = chunks_.lower_bound(range.end());
  if (first == end) return Status::kSuccess;
  const auto& [last, chunk] = *std::prev(end);
  const Status status = Undo(&Driver::Unmap, PointerTo(first->first),
                             last + chunk.size - first->first);
  if (status != Status::kSuccess) return status;
  for (auto each = first; each != end; each = chunks_.erase(each)) {
    Undo(&Driver::ReleasePhysical, each->second.handle);
  }
  return status;
}

Status MappedSource::Return(Range range) {
  if (IsSegment(range.address)) return SegmentSource::Return(range);
  Status status = UnmapAliasesOf(range);
  if (status == Status::kSuccess) status = DropChunks(range);
  if (status == Status::kSuccess) Tell(range, false);
  return status;
}

void MappedSource::ReturnAll() {
  UnmapAliasesOf({0, SIZE_MAX});
  aliases_.clear();
  DropChunks(undropped_);  // No watcher was told of these.
  for (const auto& [address, chunk] : chunks_) {
    Tell({address, chunk.size}, false);
    Undo(&Driver::Unmap, PointerTo(address), chunk.size);
    Undo(&Driver::ReleasePhysical, chunk.handle);
  }
  chunks_.clear();
  undropped_ = {};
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
