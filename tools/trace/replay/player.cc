#include "trace/replay/player.h"

#include <algorithm>
#include <utility>

#include "trace/replay/whole.h"
#include "trace/text.h"

namespace cucache::trace {

Player::Player(const Trace& trace, CuMemoryAllocator& allocator,
               std::vector<int> devices, bool with_tags, bool with_limits)
    : trace_(trace),
      allocator_(allocator),
      devices_(std::move(devices)),
      with_tags_(with_tags),
      with_limits_(with_limits),
      simulated_(dynamic_cast<SimulatedDevice*>(allocator.driver().get())),
      streams_(trace.stream_devices.size()),
      raw_streams_(streams_.size()),
      pointers_(trace.slots),
      turns_(trace) {
  for (std::size_t i = 0; i < trace.pools.size(); ++i) {
    one_device_ &= devices_[i] == 0;
    if (trace.pools[i].kind == MemoryKind::kDevice &&
        devices_[i] == allocator.options().device) {
      plain_pool_ = static_cast<int>(i);
    }
  }
  if (streams_.size() - 1 <= kMaxLastingStreams) return;
  last_uses_.resize(streams_.size());
  for (const Event& event : trace.events) {
    if (event.stream < streams_.size()) last_uses_[event.stream] = &event;
  }
}

void Player::Play(const Pause& pause) {
  if (std::exchange(played_, true)) {
    EndGraphs();
    PlayEvents(trace_.leftovers);
  }
  std::size_t stop = pause(0);
  turns_.Run([&](std::size_t begin, std::size_t end) {
    while (begin != end) {
      const std::size_t until = std::min(end, stop);
      const auto start = std::chrono::steady_clock::now();
      PlayEvents(std::span(trace_.events).subspan(begin, until - begin));
      time_ += std::chrono::steady_clock::now() - start;
      begin = until;
      if (begin == stop) stop = pause(begin);
    }
  });
}

void Player::PlayEvents(std::span<const Event> events) {
  std::optional<TagScope> scope;
  std::uint32_t tag = 0;
  for (const Event& event : events) {
    if (!event.has_block()) [[unlikely]] {
      PlayOther(event);
      continue;
    }
    void*& pointer = pointers_[event.slot];
    if (event.op == Op::kAlloc) {
      if (with_tags_ && event.tag != tag) {
        scope.emplace(trace_.tags[tag = event.tag]);
      }
      pointer = Allocate(event);
    } else if (event.op == Op::kUse) {
      if (pointer != nullptr) allocator_.RecordStream(pointer, StreamOf(event));
    } else {
      allocator_.Free(pointer, StreamOf(event));
    }
    if (event.stream < last_uses_.size() &&
        last_uses_[event.stream] == &event) {
      streams_[event.stream].reset();
    }
  }
}

void Player::PlayOther(const Event& event) {
  switch (event.op) {
    case Op::kWait:
      MakeCurrent(event);
      allocator_.ObserveDeviceWait([&] {
        return allocator_.driver()->SynchronizeDevice(devices_[event.pool]) ==
               Status::kSuccess;
      });
      return;
    case Op::kLimit:
      if (with_limits_) allocator_.SetLimit(event.bytes, devices_[event.pool]);
      return;
    case Op::kTrim:
      allocator_.Trim(event.bytes);
      return;
    case Op::kCapture:
      if (simulated_ == nullptr || event.stream >= streams_.size()) return;
      return simulated_->SetCapture(event.stream == kDefaultStream
                                        ? PerThreadStream()
                                        : StreamOf(event).handle(),
                                    event.bytes);
    case Op::kDestroy:
      if (simulated_ != nullptr) simulated_->DropGraph(event.bytes);
      allocator_.GetAllStats();  // It notices now, as it did in the program.
      return;
    case Op::kRelease:
      graphs_.erase(event.bytes);
      return;
    default:
      return PlayScope(event);
  }
}

void Player::PlayScope(const Event& event) {
  auto& [pool, scopes] =
      graphs_.try_emplace(event.bytes, allocator_).first->second;
  if (event.op == Op::kOpen) scopes.try_emplace(event.rows, pool);
  const auto scope = scopes.find(event.rows);
  if (scope == scopes.end()) return;  // It is older than the recording.
  if (event.op == Op::kClose) scope->second.Close();
  if (event.op == Op::kRenounce) scope->second.Release();
}

void Player::EndGraphs() {
  if (simulated_ != nullptr) {
    simulated_->EndCaptures();
    simulated_->DropGraphs();
  }
  graphs_.clear();
}

void Player::MakeCurrent(const Event& event) {
  if (one_device_) return;
  Driver& driver = *allocator_.driver();
  driver.Check(driver.SetDevice(devices_[event.pool]), "choose a device");
}

void* Player::Allocate(const Event& event) try {
  std::size_t pitch = 0;
  if (event.pool != plain_pool_ || event.alignment_log2 != 0) {
    return allocator_.Allocate(
        {event.bytes, event.rows, event.alignment(),
         trace_.pools[event.pool].kind, devices_[event.pool], StreamOf(event)},
        &pitch);
  }
  return event.rows == 1 ? allocator_.Malloc(event.bytes, StreamOf(event))
                         : allocator_.MallocPitch(event.bytes, event.rows,
                                                  &pitch, StreamOf(event));
} catch (const OutOfMemory& error) {
  if (simulated_ != nullptr && simulated_->host_refused()) {
    throw HostLimit(trace_.name +
                    ": this computer will not give the simulator enough "
                    "addresses for it. That is a limit of the host's, such as "
                    "`ulimit -v`, and not of the device's");
  }
  const std::size_t index = &event - trace_.events.data();
  const std::string where =
      index < trace_.first_recorded
          ? "even before the recording begins"
          : "at event " + Grouped(EventNumber(trace_, index + 1)) + " of " +
                Grouped(EventNumber(trace_, trace_.events.size()));
  throw DoesNotFit(
      trace_.name + " does not fit, " + where + ": " + error.what(), index);
}

StreamRef Player::StreamOf(const Event& event) {
  if (event.stream == kDefaultStream) return StreamRef::ThreadDefault();
  if (event.stream == kSynchronous) return StreamRef::Synchronous();
  if (event.stream == kDeferred) return StreamRef::Deferred();
  if (event.stream == kLegacy) {
    MakeCurrent(event);  // The handle means the current device's stream.
    return LegacyStream();
  }
  if (event.raw) return RawStreamOf(event);
  std::optional<Stream>& stream = streams_[event.stream];
  if (!stream) stream.emplace(allocator_, devices_[event.pool]);
  return *stream;
}

// A Stream's handle would not do, for the allocator watches Streams.
StreamHandle Player::RawStreamOf(const Event& event) {
  std::shared_ptr<void>& stream = raw_streams_[event.stream];
  if (stream == nullptr) {
    const std::shared_ptr<Driver>& driver = allocator_.driver();
    const int device = devices_[event.pool];
    StreamHandle made = nullptr;
    driver->Check(driver->CreateStream(device, &made), "create a stream");
    stream.reset(made, [driver, device](StreamHandle handle) {
      driver->DestroyStream(device, handle);
    });
  }
  return static_cast<StreamHandle>(stream.get());
}

}  // namespace cucache::trace
