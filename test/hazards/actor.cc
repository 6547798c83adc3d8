#include "test/hazards/actor.h"

namespace hazards {

using cucache::Simulator;
using cucache::StreamHandle;
using cucache::StreamRef;

int Actor::AnyDevice() {
  return static_cast<int>(Below(stage_.sim.options().devices));
}

std::size_t Actor::AnySize() {
  // Few rounded sizes, so that whole blocks are reused too, and by requests
  // that are a little longer than the first.
  const std::size_t unit = stage_.workload.sizes.at(Below(3));
  const std::size_t rounded = (1 + Below(3)) * unit;
  return rounded - Below(256);
}

cucache::CuMemoryAllocator& Actor::AnyAllocator() {
  return *stage_.allocators.at(Below(stage_.allocators.size()));
}

Party Actor::NewStream(bool raw) {
  const int device = AnyDevice();
  if (!raw) {
    auto stream = std::make_shared<cucache::Stream>(AnyAllocator(), device);
    return {device, stream->handle(), *stream, stream};
  }
  StreamHandle handle = nullptr;
  Must("create a stream",
       [&] { return stage_.sim.CreateStream(device, &handle); });
  const auto destroy = [&sim = stage_.sim, &allocators = stage_.allocators,
                        device](StreamHandle dying) {
    for (cucache::CuMemoryAllocator* allocator : allocators) {
      if (allocator->options().long_lived_streams) {
        allocator->ForgetStream(dying);
      }
    }
    Must("destroy a stream", [&] { return sim.DestroyStream(device, dying); });
  };
  const std::lock_guard lock(stage_.mutex);
  if (!stage_.raw_handles.insert(handle).second) {
    ++stage_.outcome.handles_reissued;
  }
  return {device, handle, handle, {handle, destroy}};
}

Party Actor::OwnStream() {
  const std::size_t slot = Below(streams_.size());
  std::optional<Party>& stream = streams_.at(slot);
  if (!stream) stream = NewStream(slot % 2 == 0);
  return *stream;
}

Party Actor::AnyParty() {
  const std::size_t choice = Below(11);
  if (choice < 6) return OwnStream();
  if (choice == 6) {
    const std::lock_guard lock(stage_.mutex);
    if (!stage_.common) stage_.common = NewStream(false);
    return *stage_.common;
  }
  StreamHandle legacy = cucache::LegacyStream();
  if (choice == 7) return {AnyDevice(), legacy, legacy, nullptr};
  StreamHandle handle = Below(4) == 0 ? legacy : cucache::PerThreadStream();
  return {AnyDevice(), handle,
          Below(4) == 0 ? handle : StreamRef::ThreadDefault(), nullptr};
}

void Actor::SetDevice(int device) {
  Must("set the device",
       [&] { return stage_.allocators[0]->driver()->SetDevice(device); });
}

StreamRef Actor::Name(const Party& user) {
  SetDevice(user.owner ? AnyDevice() : user.device);
  return user.ref;
}

void Actor::Launch(const Party& user, Simulator::Use use) {
  Must("launch",
       [&] { return stage_.sim.Launch(user.device, user.handle, {use}); });
}

Event Actor::Record(const Party& user) {
  Simulator& sim = stage_.sim;
  cucache::EventHandle event = nullptr;
  const int device = user.device;
  Must("create an event", [&] { return sim.CreateEvent(device, &event); });
  Must("record", [&] { return sim.RecordEvent(device, event, user.handle); });
  return {event, [&sim, device](cucache::EventHandle dying) {
            Must("destroy an event",
                 [&] { return sim.DestroyEvent(device, dying); });
          }};
}

void Actor::Follow(const Party& user, const Event& event) {
  Simulator& sim = stage_.sim;
  Must("wait for an event", [&] {
    return stage_.workload.plain_waits
               ? sim.Simulator::WaitEvent(user.device, user.handle, event.get())
               : sim.WaitEvent(user.device, user.handle, event.get());
  });
}

void Actor::WaitForDevice(int device) {
  Simulator& sim = stage_.sim;
  Must("wait for the device", [&] {
    return stage_.workload.plain_waits
               ? sim.Simulator::SynchronizeDevice(device)
               : sim.SynchronizeDevice(device);
  });
}

void Actor::Count(int Outcome::*counter) {
  const std::lock_guard lock(stage_.mutex);
  ++(stage_.outcome.*counter);
}

void Actor::Guarded(const std::function<void()>& body) {
  try {
    body();
  } catch (const cucache::OutOfMemory&) {
    Count(&Outcome::out_of_memory);
  } catch (const cucache::DriverError&) {
    Count(&Outcome::driver_errors);
  } catch (const std::exception& error) {
    const std::lock_guard lock(stage_.mutex);
    stage_.outcome.surprises += std::string(error.what()) + "\n";
  }
}

void MustFree(cucache::CuMemoryAllocator& allocator, void* pointer,
              StreamRef stream) {
  if (!allocator.FreeNoThrow(pointer, stream)) {
    throw std::logic_error("Free failed");
  }
}

}  // namespace hazards
