#include "buffer/spiller.h"

#include <algorithm>
#include <exception>

namespace cucache::detail {

Spiller::Spiller(CuMemoryAllocator& allocator, int device)
    : allocator_(allocator),
      device_(device),
      callback_(allocator.AddPressureCallback(
          [this](const Pressure& pressure) { return Relieve(pressure); },
          PressureStage::kSpill)) {}

Spiller::~Spiller() { allocator_.RemovePressureCallback(callback_); }

void Spiller::Touch(Spillable* buffer, std::size_t bytes, bool leased) {
  const std::lock_guard lock(list_mutex_);
  list_[buffer] = {bytes, clock_++, leased};
}

void Spiller::Remove(Spillable* buffer) {
  const std::lock_guard lock(list_mutex_);
  list_.erase(buffer);
}

Spillable* Spiller::Victim(const std::vector<Spillable*>& spared) {
  const std::lock_guard lock(list_mutex_);
  Spillable* victim = nullptr;
  double greatest = 0;
  for (const auto& [buffer, entry] : list_) {
    const double score = static_cast<double>(entry.bytes) *
                         static_cast<double>(clock_ - entry.used_at);
    if (!entry.leased && score > greatest &&
        std::ranges::find(spared, buffer) == spared.end()) {
      victim = buffer;
      greatest = score;
    }
  }
  return victim;
}

// All the room is made in one turn, while buffers that want to come back wait.
// Otherwise they would take it piece by piece, and starve a large request.
bool Spiller::Relieve(const Pressure& pressure) {
  if (pressure.device != device_ || pressure.kind != MemoryKind::kDevice) {
    return false;
  }
  const auto fits = [&] {
    return allocator_.CanAllocate(pressure.bytes, device_);
  };
  const auto turn = TakeTurn();
  std::vector<Spillable*> failed;
  std::exception_ptr failure;
  // That it fits is an estimate, so it is believed only after a spill.
  while (Spillable* victim = Victim(failed)) {
    try {
      if (!victim->Spill(*this)) continue;
    } catch (const DriverError&) {
      failed.push_back(victim);
      failure = std::current_exception();
      continue;
    }
    if (fits()) return true;
  }
  if (fits()) return true;  // Another thread made the room.
  if (failure) std::rethrow_exception(failure);
  return false;
}

}  // namespace cucache::detail
