#include "buffer/spiller.h"

#include <algorithm>
#include <bit>
#include <exception>

namespace cucache::detail {
namespace {

// The size with all but its five highest bits cleared, so that the sizes in one
// class differ by under a sixteenth.
std::size_t SpillClass(std::size_t bytes) {
  const int low_bits = std::max(static_cast<int>(std::bit_width(bytes)) - 5, 0);
  return bytes >> low_bits << low_bits;
}

}  // namespace

Spiller::Spiller(CuMemoryAllocator& allocator, int device)
    : allocator_(allocator),
      device_(device),
      callback_(allocator.AddPressureCallback(
          [this](const Pressure& pressure) { return Relieve(pressure); },
          PressureStage::kSpill)) {}

Spiller::~Spiller() { allocator_.RemovePressureCallback(callback_); }

void Spiller::Move(List::iterator entry, List& to, List::iterator before) {
  to.splice(before, *entry->list, entry);
  entry->list = &to;
}

// Only a buffer's first call allocates, so the end of a lease cannot fail here.
void Spiller::Touch(Spillable* buffer, std::size_t bytes, bool leased) {
  const std::lock_guard lock(list_mutex_);
  List& unleased = unleased_[SpillClass(bytes)];
  List fresh;
  auto known = entries_.find(buffer);
  if (known == entries_.end()) {
    fresh.push_back({buffer, bytes, 0, &fresh});
    known = entries_.emplace(buffer, fresh.begin()).first;
  }
  known->second->used_at = clock_++;
  List& to = leased ? leased_ : unleased;
  Move(known->second, to, to.end());
}

void Spiller::Remove(Spillable* buffer) {
  const std::lock_guard lock(list_mutex_);
  if (const auto known = entries_.extract(buffer)) {
    known.mapped()->list->erase(known.mapped());
  }
}

Spillable* Spiller::Victim() {
  const std::lock_guard lock(list_mutex_);
  Spillable* victim = nullptr;
  double greatest = 0;
  for (const auto& [size_class, list] : unleased_) {
    if (list.empty()) continue;
    const double score = static_cast<double>(list.front().bytes) *
                         static_cast<double>(clock_ - list.front().used_at);
    if (score > greatest) {
      victim = list.front().buffer;
      greatest = score;
    }
  }
  return victim;
}

void Spiller::SetAside(Spillable* buffer) {
  const std::lock_guard lock(list_mutex_);
  const auto known = entries_.find(buffer);
  if (known != entries_.end() && known->second->list != &leased_) {
    Move(known->second, set_aside_, set_aside_.begin());
  }
}

void Spiller::Reinstate() {
  const std::lock_guard lock(list_mutex_);
  while (!set_aside_.empty()) {
    List& to = unleased_[SpillClass(set_aside_.front().bytes)];
    Move(set_aside_.begin(), to, to.begin());
  }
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
  Reinstate();  // What failed for the last request gets another chance.
  std::exception_ptr failure;
  // That it fits is an estimate, so it is believed only after a spill.
  while (Spillable* victim = Victim()) {
    try {
      if (!victim->Spill(*this)) continue;
    } catch (const DriverError&) {
      SetAside(victim);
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
