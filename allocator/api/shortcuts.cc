#include "api/shortcuts.h"

namespace cucache::detail {

Shortcuts::Shortcuts(const CuAllocatorOptions& options)
    : long_lived_(options.long_lived_streams),
      waits_(options.wait_on_free),
      follows_device_(options.device == kCurrentDevice) {}

Shortcut Shortcuts::AskCuda(Call call, StreamRef stream,
                            Devices& devices) const {
  Pool* last = Load(by_device_[Slot(this_thread.device)]);
  if (last == nullptr) return {};

  Driver& driver = *devices.driver();
  const bool named = stream.form() == StreamRef::Form::kRaw;
  if (named && !IsDefaultStream(stream.raw()))
    return {last, NameOfRaw(driver, stream.raw())};

  // What is left means a stream of the current device, or has no shortcut.
  if (!named && (call == Call::kFree || waits_ || !follows_device_)) return {};
  int device = 0;
  if (devices.count() > 1 && driver.CurrentDevice(&device) != Status::kSuccess)
    return {};
  Pool* pool = Load(by_device_[Slot(device)]);
  if (pool == nullptr || pool->device() != device) return {};
  if (stream.any_stream()) return {pool, kIdleKey};
  if (stream.raw() == LegacyStream()) return {pool, kDefaultsKey};
  if (named && !long_lived_ &&
      CheckNotCapturing(driver, device, PerThreadStream()) !=
          Status::kSuccess) {
    return {};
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
