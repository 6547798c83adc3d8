#include "api/shortcuts.h"

namespace cucache::detail {

Shortcuts::Shortcuts(const CuAllocatorOptions& options)
    : long_lived_(options.long_lived_streams),
      waits_(options.wait_on_free),
      follows_device_(options.device == kCurrentDevice) {}

[[gnu::noinline]] Pool* Shortcuts::OfCurrentDevice(Devices& devices) const {
  if (Load(by_device_[Slot(this_thread.device)]) == nullptr) return nullptr;
  int device = 0;
  if (devices.count() > 1 &&
      devices.driver()->CurrentDevice(&device) != Status::kSuccess) {
    return nullptr;
  }
  Pool* pool = Load(by_device_[Slot(device)]);
  return pool != nullptr && pool->device() == device ? pool : nullptr;
}

Shortcut Shortcuts::AskCuda(Call call, StreamRef stream,
                            Devices& devices) const {
  const bool named = stream.form() == StreamRef::Form::kRaw;
  if (named && !IsDefaultStream(stream.raw())) {
    Pool* last = Load(by_device_[Slot(this_thread.device)]);
    return {last, last ? NameOfRaw(devices.known_driver(), stream.raw()) : 0};
  }

  // What is left means a stream of the current device, or has no shortcut.
  if (!named && (call == Call::kFree || !follows_device_)) return {};
  Pool* pool = OfCurrentDevice(devices);
  if (pool == nullptr) return {};
  if (stream.raw() == LegacyStream()) return {pool, kDefaultsKey};
  if (named && !long_lived_) {
    if ((call == Call::kMalloc && !devices.InSameContext(pool->device())) ||
        CheckNotCapturing(devices.known_driver(), pool->device(),
                          PerThreadStream()) != Status::kSuccess) {
      return {};
    }
  }
  return {pool, this_thread.key};
}

void Shortcuts::Add(Pool& pool, Devices& devices) {
  // A store that changed nothing would take the hits' cache line from other
  // threads.
  const auto store = [&](std::atomic<Pool*>& slot) {
    if (Load(slot) != &pool) slot = &pool;
  };
  store(by_device_[Slot(pool.device())]);
  if (devices.count() == 1) store(only_);
  if (waits_) return;
  store(streamless_[Slot(pool.device())]);
  if (devices.AlwaysServing(pool.device())) store(serving_);
}

void Shortcuts::Clear() {
  serving_ = only_ = nullptr;
  for (auto& pool : by_device_) pool = nullptr;
  for (auto& pool : streamless_) pool = nullptr;
}

}  // namespace cucache::detail
