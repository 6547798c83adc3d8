#include "order/stream_resolver.h"

#include <vector>

#include "base/retry.h"
#include "cucache/error.h"
#include "order/registry.h"
#include "order/this_thread.h"

namespace cucache::detail {

StreamState::StreamState(const std::shared_ptr<Driver>& driver, int its_device,
                         StreamHandle its_handle, bool owned)
    : timeline(Timeline::Make(driver, its_device, Role::kStream, its_handle)),
      key(timeline->key()),
      device(its_device),
      handle(its_handle),
      owns_handle(owned) {}

StreamState::~StreamState() {
  if (made.inherited()) {
    // Its locks may be held by threads that the fork left behind.
    KeepForEver(new (std::nothrow) std::shared_ptr<Timeline>(timeline));
  } else if (timeline->Close() && owns_handle) {
    TryTwice([&] { return timeline->driver()->DestroyStream(device, handle); });
  }
}

StreamResolver::~StreamResolver() {
  for (const auto& [name, timeline] : kept_) --timeline->keepers;
}

Caller StreamResolver::Resolve(StreamRef stream, int device, bool ask,
                               StreamKey name) {
  devices_.count();
  Caller caller;
  if (const StreamState* state = stream.state()) {
    if (state->timeline->driver() != devices_.driver()) {
      throw InvalidArgument("the Stream was made for another backend");
    }
    if (state->kept_by != serial_) {
      Keep(state->key, state->timeline);
      state->kept_by = serial_;
    }
    Registry::NoteUse(*state->timeline);
    state->timeline->MarkIfWanted();
    caller = {state->key, state->timeline.get(), state->handle, state->device};
  } else if (stream.any_stream()) {
    caller.device = devices_.Choose(device);
  } else if (IsDefaultStream(stream.handle())) {
    return ResolveDefault(stream, device, ask);
  } else {
    return long_lived_ ? ResolveLongLived(stream.handle(), device, ask)
                       : ResolveRaw(stream.handle(), device, name);
  }
  if (ask) caller.capture = CaptureOf(caller.device, caller.handle);
  return caller;
}

Caller StreamResolver::ResolveDefault(StreamRef stream, int device, bool ask) {
  const bool named = IsDefaultHandle(stream);
  device = named && device == -1 ? devices_.Current() : devices_.Choose(device);
  Timeline* defaults = devices_.Timelines(device).defaults.get();
  // The legacy stream is the same on every thread, and cannot capture.
  if (stream.handle() == LegacyStream()) {
    return {kDefaultsKey, defaults, LegacyStream(), device};
  }
  Caller caller{ThisThreadKey(), defaults, nullptr, device};
  if (!ask && (!named || long_lived_)) return caller;
  // A handle means the current device's stream, whichever has the block.
  if (const Timeline* other =
          named ? devices_.OtherDefaults(device) : nullptr) {
    caller.capture = CaptureOf(other->device(), nullptr);
  }
  if (!caller.capture.capturing) caller.capture = CaptureOf(device, nullptr);
  return caller;
}

Caller StreamResolver::ResolveRaw(StreamHandle handle, int device,
                                  StreamKey name) {
  devices_.count();
  const std::shared_ptr<Driver>& driver = devices_.driver();
  if (name == 0) {
    if (const CaptureInfo capture = CaptureOf(0, handle); capture.capturing) {
      device = device == -1 ? devices_.Current() : devices_.Choose(device);
      return {kIdleKey, nullptr, handle, device, capture};
    }
    std::uint64_t id = 0;
    driver->Check(driver->StreamId(handle, &id), "identify the stream");
    name = MakeKey(Role::kRaw, id);
  }
  std::shared_ptr<Timeline> timeline = Find(name);
  if (timeline == nullptr) {
    device = 0;
    if (devices_.count() > 1) {
      driver->Check(driver->StreamDevice(handle, &device),
                    "find the stream's device");
    }
    timeline = Keep(name, Timeline::Make(driver, device, Role::kRaw));
  }
  // Its key is its name, which outlasts a timeline that is pruned.
  return {name,          timeline.get(),     handle, timeline->device(),
          CaptureInfo{}, std::move(timeline)};
}

Caller StreamResolver::ResolveLongLived(StreamHandle handle, int device,
                                        bool ask) {
  std::shared_ptr<Timeline> timeline;
  {
    const Locked lock(lock_);
    if (const auto known = handles_.find(handle); known != handles_.end()) {
      timeline = known->second;
    }
  }
  if (timeline == nullptr) {
    Caller raw = ResolveRaw(handle, device);
    if (raw.capture.capturing) return raw;
    const auto made =
        Timeline::Make(devices_.driver(), raw.device, Role::kStream, handle);
    // Under one lock, or another thread's Free might not find the taker.
    const Locked lock(lock_);
    timeline = handles_.try_emplace(handle, made).first->second;
    if (kept_.try_emplace(timeline->key(), timeline).second) {
      ++timeline->keepers;
    }
  }
  timeline->MarkIfWanted();
  const CaptureInfo capture = ask ? CaptureOf(0, handle) : CaptureInfo{};
  return {timeline->key(),     timeline.get(), handle,
          timeline->device(),  capture,        std::move(timeline),
          NameOfHandle(handle)};
}

void StreamResolver::Forget(StreamHandle handle) {
  decltype(handles_)::node_type known;
  {
    const Locked lock(lock_);
    known = handles_.extract(handle);
  }
  if (!known) return;
  known.mapped()->Close();
  Keep(known.mapped()->key(), known.mapped());  // For its chance to prune.
}

void StreamResolver::Abandon(int device) {
  std::vector<std::shared_ptr<Timeline>> gone;
  {
    const Locked lock(lock_);
    std::erase_if(handles_, [&](const auto& entry) {
      if (device != -1 && entry.second->device() != device) return false;
      gone.push_back(entry.second);
      return true;
    });
  }
  for (const auto& timeline : gone) timeline->Close(false);
}

std::shared_ptr<Timeline> StreamResolver::MarkThisThread(int device) {
  // The per-thread stream follows the legacy one, and only this thread can
  // make it capture.
  if (CheckNotCapturing(*devices_.driver(), device, PerThreadStream()) !=
      Status::kSuccess) {
    return nullptr;
  }
  const auto timeline = Timeline::Make(devices_.driver(), device, Role::kRaw);
  timeline->MarkRaw(PerThreadStream());
  return Keep(NewKey(Role::kThread), timeline);
}

CaptureInfo StreamResolver::CaptureOf(int device, StreamHandle handle) {
  // Of a thread's two default streams, only this one can capture.
  if (handle == nullptr) handle = PerThreadStream();
  Driver& driver = *devices_.driver();
  CaptureInfo capture;
  driver.Check(driver.QueryCapture(device, handle, &capture),
               "tell whether the stream is capturing");
  return capture;
}

std::shared_ptr<Timeline> StreamResolver::Find(StreamKey key) {
  const Locked lock(lock_);
  const auto found = kept_.find(key);
  return found != kept_.end() ? found->second : nullptr;
}

std::shared_ptr<Timeline> StreamResolver::Keep(
    std::uint64_t name, const std::shared_ptr<Timeline>& timeline) {
  std::shared_ptr<Timeline> kept;
  {
    const Locked lock(lock_);
    const auto [entry, is_new] = kept_.try_emplace(name, timeline);
    kept = entry->second;
    if (is_new) ++kept->keepers;
    if (kept_.size() < prune_at_) return kept;
    prune_at_ = SIZE_MAX;  // One thread is enough.
  }
  Prune();
  return kept;
}

void StreamResolver::Prune() {
  // A dead Stream stays until its work has finished, since the Free of a block
  // that it took must be able to follow that.
  Prerequisites dead;
  {
    const Locked lock(lock_);
    for (const auto& [name, timeline] : kept_) {
      if (timeline->closed()) dead.push_back({timeline, timeline->now()});
    }
  }
  for (const Prerequisite& work : dead) work.timeline->Poll(false);
  dead.clear();

  std::vector<std::shared_ptr<Timeline>> spent;  // Outlasts the lock.
  const Locked lock(lock_);
  std::erase_if(kept_, [&](const auto& entry) {
    const std::shared_ptr<Timeline>& timeline = entry.second;
    const auto references = timeline.use_count();
    const bool over =
        timeline->role() == Role::kRaw || timeline->Finished(timeline->now());
    if (!over || references > timeline->keepers) return false;
    spent.push_back(timeline);
    --timeline->keepers;
    return true;
  });
  prune_at_ = 2 * kept_.size() + kFewTimelines;
}

}  // namespace cucache::detail
