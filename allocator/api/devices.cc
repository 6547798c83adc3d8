#include "api/devices.h"

#include <bit>

#include "api/thread_state.h"
#include "cucache/error.h"
#include "order/capture_gate.h"

namespace cucache::detail {

const std::shared_ptr<Driver>& Devices::driver() {
  if (!has_driver_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (driver_ == nullptr) {
      driver_ = options_.driver ? options_.driver : GetDriver(options_.backend);
      has_driver_.store(true, std::memory_order_release);
    }
  }
  return driver_;
}

int Devices::Start() {
  started_ = true;
  const std::lock_guard lock(mutex_);
  if (count_ == 0) {
    int count = 0;
    Status status = driver()->DeviceCount(&count);
    if (status == Status::kSuccess && count == 0) status = Status::kNoDevice;
    driver_->Check(status, "find a GPU");
    devices_ = std::make_unique<Device[]>(count);
    count_.store(count, std::memory_order_release);
  }
  return count_;
}

int Devices::Current() {
  int device = 0;
  if (count() > 1) {
    driver_->Check(driver_->CurrentDevice(&device), "find the current device");
  }
  return device;
}

int Devices::Serving() {
  if (options_.device >= 0) return Choose(options_.device);
  if (options_.device == kCurrentDevice) return Current();
  int first = first_;
  if (first < 0) first_.compare_exchange_strong(first, Current());
  return first_;
}

int Devices::Choose(int device) {
  if (device == -1) return Serving();
  if (device < 0 || device >= count()) {
    throw InvalidArgument("there is no device " + std::to_string(device) +
                          "; the devices are 0 to " +
                          std::to_string(count() - 1));
  }
  return device;
}

const DeviceTimelines& Devices::Timelines(int device) {
  Device& entry = devices_[device];
  if (!entry.ready.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (!entry.ready) {
      entry.timelines = {Timeline::Make(driver_, device, Role::kDefaults),
                         Timeline::Make(driver_, device, Role::kDevice)};
      entry.ready.store(true, std::memory_order_release);
    }
  }
  return entry.timelines;
}

std::vector<std::shared_ptr<Timeline>> Devices::InUse() {
  std::vector<std::shared_ptr<Timeline>> all;
  for (int i = 0, n = count_.load(std::memory_order_acquire); i < n; ++i) {
    if (driver_->HasContext(i)) all.push_back(Timelines(i).whole);
  }
  return all;
}

Timeline* Devices::OtherDefaults(int device) {
  const int current = Current();
  return current != device && driver_->HasContext(current)
             ? Timelines(current).defaults.get()
             : nullptr;
}

Pool& Devices::PoolOf(int device, MemoryKind kind) {
  std::atomic<Pool*>& slot = devices_[device].pools[static_cast<int>(kind)];
  if (Pool* pool = slot.load(std::memory_order_acquire)) return *pool;
  const std::lock_guard lock(mutex_);
  if (slot == nullptr) {
    pools_.push_back(std::make_unique<Pool>(*driver_, device, kind, options_,
                                            Timelines(device)));
    slot.store(pools_.back().get(), std::memory_order_release);
  }
  return *slot;
}

std::size_t Devices::PitchAlignment(int device) {
  Pool& pool = PoolOf(device, MemoryKind::kDevice);
  if (const std::size_t known = pool.pitch_alignment) return known;
  const auto turn = pool.supplier().TakeTurn();
  if (const std::size_t known = pool.pitch_alignment) return known;

  // The probe ends in cudaFree, which no capture may meet.
  std::size_t pitch = 0;
  if (const CaptureGate::Pass pass;
      pass && CheckDeviceNotCapturing(*driver_, device) == Status::kSuccess) {
    void* probe = nullptr;
    const Status status = pool.meter().Run(
        [&] { return driver_->AllocatePitch(device, 1, 2, &probe, &pitch); });
    if (status == Status::kSuccess) {
      pool.meter().Insist(
          [&] { return driver_->Release(device, MemoryKind::kDevice, probe); });
    } else if (status == Status::kOutOfMemory) {
      pitch = 0;
    } else {
      driver_->Check(status, "probe the device's pitch");
    }
  }
  if (!std::has_single_bit(pitch)) {
    DeviceInfo info;
    driver_->Check(driver_->GetDeviceInfo(device, &info), "query the device");
    pitch = std::bit_ceil(info.texture_alignment);
  }
  return pool.pitch_alignment = pitch;
}

std::uint64_t Devices::IdOf(StreamHandle stream) {
  std::uint64_t id = 0;
  driver_->Check(driver_->StreamId(stream, &id), "identify the stream");
  return id;
}

std::shared_ptr<Timeline> Devices::RawTimeline(StreamHandle stream,
                                               std::uint64_t id) {
  {
    const std::lock_guard lock(raw_lock_);
    if (const auto known = raw_.find(id); known != raw_.end()) {
      if (auto timeline = known->second.lock()) return timeline;
    }
  }
  int device = 0;
  if (count() > 1) {
    driver_->Check(driver_->StreamDevice(stream, &device),
                   "find the stream's device");
  }
  auto made = Timeline::Make(driver_, device, Role::kRaw, nullptr, id);
  const std::lock_guard lock(raw_lock_);
  if (raw_.size() >= prune_at_) {
    std::erase_if(raw_,
                  [](const auto& entry) { return entry.second.expired(); });
    prune_at_ = 2 * raw_.size() + 16;
  }
  std::weak_ptr<Timeline>& entry = raw_[id];
  if (auto other = entry.lock()) return other;
  entry = made;
  return made;
}

CaptureInfo Devices::CaptureOf(int device, StreamHandle stream) {
  // Of a thread's two default streams, only this one can capture.
  if (stream == nullptr) stream = PerThreadStream();
  CaptureInfo capture;
  driver_->Check(driver_->QueryCapture(device, stream, &capture),
                 "tell whether the stream is capturing");
  return capture;
}

Caller Devices::Resolve(StreamRef stream, int device, bool ask, KnownId known) {
  count();
  Caller caller;
  if (const StreamState* state = stream.state()) {
    Timeline& timeline = *state->timeline;
    if (timeline.driver() != driver_) {
      throw InvalidArgument("the Stream was made for another backend");
    }
    caller.actor = {timeline.id(), &timeline, state->handle};
    caller.device = timeline.device();
  } else if (stream.form() == StreamRef::Form::kSynchronous) {
    caller.device = Choose(device);
  } else if (IsDefaultStream(stream.handle())) {
    const bool named = stream.form() == StreamRef::Form::kRaw;
    caller.device = named && device == -1 ? Current() : Choose(device);
    ThreadToken& thread = ThisThread();
    caller.actor = {thread.id, Timelines(caller.device).defaults.get(), nullptr,
                    &thread};
    ask |= named && stream.handle() != LegacyStream();
    // A handle means the current device's stream, whichever has the block.
    if (ask && named && device != -1) {
      if (const Timeline* other = OtherDefaults(caller.device)) {
        caller.capture = CaptureOf(other->device(), nullptr);
        if (caller.capture.capturing) return caller;
      }
    }
  } else {
    caller.actor.stream = stream.handle();
    if (!known) caller.capture = CaptureOf(caller);
    if (caller.capture.capturing) {
      caller.device = device == -1 ? Current() : Choose(device);
      return caller;
    }
    caller.raw =
        RawTimeline(stream.handle(), known ? *known : IdOf(stream.handle()));
    caller.actor = {caller.raw->id(), caller.raw.get(), stream.handle()};
    caller.device = caller.raw->device();
    return caller;
  }
  if (ask) caller.capture = CaptureOf(caller);
  return caller;
}

}  // namespace cucache::detail
