// The general path of Free: who may still be using a block decides where it
// goes.
#include <algorithm>

#include "api/debug.h"
#include "api/engine.h"
#include "base/messages.h"
#include "base/tags.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

// Adds all that `timeline` has been given so far.
void Depend(std::vector<Dependency>* after, Timeline& timeline) {
  for (Dependency& work : *after) {
    if (work.timeline.get() == &timeline) {
      work.stamp = timeline.now();
      return;
    }
  }
  after->push_back({timeline.shared_from_this(), timeline.now()});
}

}  // namespace

void Engine::ThrowBadPointer(const void* pointer, const char* action) {
  std::optional<Block> block;
  devices_.FindPool([&](Pool& pool) {
    block = pool.BlockAround(pointer);
    return block.has_value();
  });
  std::string cause =
      "this allocator does not hold that address (a foreign pointer, or a "
      "double free of memory since released)";
  if (block && block->live()) {
    cause =
        "it is an interior pointer, " +
        std::to_string(reinterpret_cast<Address>(pointer) - block->address) +
        " bytes into the live block at " +
        FormatPointer(reinterpret_cast<void*>(block->address));
  } else if (block) {
    cause = "that memory is already free (a double free, or a stale pointer)";
  }
  throw BadPointer(std::string("cannot ") + action + " " +
                   FormatPointer(pointer) + ": " + cause);
}

Pool& Engine::Locate(const void* pointer, const char* action,
                     Tenancy* tenancy) {
  Pool* pool = devices_.FindPool(
      [&](Pool& candidate) { return candidate.Inspect(pointer, tenancy); });
  if (pool == nullptr) ThrowBadPointer(pointer, action);
  return *pool;
}

Departure Engine::Depart(Pool& pool, const Tenancy& tenancy, StreamRef stream,
                         KnownId known, Caller* caller) {
  Driver& driver = *devices_.driver();
  const DeviceTimelines& home = devices_.Timelines(pool.device());
  Departure departure;
  std::vector<Dependency>& others = departure.after;
  departure.graphs = tenancy.note.graphs;
  const auto depend_on_all = [&] {
    for (const auto& device : devices_.InUse()) Depend(&others, *device);
  };

  // Free does not fail for its stream's sake: work that cannot be identified is
  // work anywhere.
  try {
    *caller = devices_.Resolve(stream, pool.device(), any_scope_, known);
    // The thread's default stream may be another device's than the block's.
    if (caller->actor.role() == Role::kThread &&
        (IsDefaultHandle(stream) || pool.kind() != MemoryKind::kDevice)) {
      if (Timeline* other = devices_.OtherDefaults(pool.device())) {
        Depend(&others, *other);
      }
    }
  } catch (const Error&) {
    *caller = {};
    depend_on_all();
  }
  const Actor& actor = departure.actor = caller->actor;
  if (actor.role() == Role::kRaw) actor.timeline->MarkRaw(actor.stream);
  bool& capturing = caller->capture.capturing;  // Or a reader is.

  if (tenancy.taker != actor.id) {
    const Role taker = RoleOf(tenancy.taker);
    // A synchronous taker, as under wait_on_free, named no stream either.
    if (taker == Role::kThread || taker == Role::kIdle) {
      Depend(&others, *home.defaults);
    }
    if (tenancy.taker_timeline) Depend(&others, *tenancy.taker_timeline);
    // A raw handle may be dead by now. A caller who names a stream has ordered
    // the two; one who does not may have forgotten.
    if (taker == Role::kRaw &&
        (stream.form() == StreamRef::Form::kNone ||
         stream.form() == StreamRef::Form::kSynchronous)) {
      depend_on_all();
    }
  }
  for (const auto& [timeline, raw] : tenancy.note.readers) {
    if (timeline->id() == actor.id) continue;
    if (raw != nullptr) {
      // Another thread may be about to capture this stream.
      const CaptureGate::Pass pass;
      const Status status = CheckNotCapturing(driver, timeline->device(), raw);
      if (!pass || status != Status::kSuccess) {
        capturing |= status == Status::kCaptureUnsupported;
        Depend(&others, *devices_.Timelines(timeline->device()).whole);
        continue;
      }
      timeline->MarkRaw(raw);
    }
    Depend(&others, *timeline);
  }
  KeepForGraphs(capturing, &departure.graphs);

  if (others.empty() && departure.graphs.empty()) return departure;
  if (others.empty() && actor.id_in_capture() != 0 &&
      tenancy.note.capture == caller->capture.id) {
    departure.capture = caller->capture.id;
  }
  if (actor.timeline != nullptr) Depend(&others, *actor.timeline);
  // What only default streams have used needs no more than their shared lane.
  if (departure.graphs.empty() && others.size() == 1 &&
      others[0].timeline == home.defaults) {
    departure.actor = {home.defaults->id(), home.defaults.get()};
    others.clear();
  }
  return departure;
}

bool Engine::WaitFor(Pool& pool, Departure* departure, bool everything) {
  std::vector<Dependency>& after = departure->after;
  if (departure->actor.timeline != nullptr) {
    Depend(&after, *departure->actor.timeline);
  }
  const auto wait = [&](Timeline& timeline, std::uint64_t stamp) {
    pool.supplier().CountWait();
    return timeline.Wait(stamp) == Status::kSuccess;
  };
  // Host memory is every device's.
  bool waited = true;
  for (const auto& device :
       pool.kind() == MemoryKind::kDevice
           ? std::vector{devices_.Timelines(pool.device()).whole}
           : devices_.InUse()) {
    if (wait(*device, device->now())) {
      std::erase_if(after, [&](const Dependency& work) {
        return work.timeline->device() == device->device();
      });
    } else {
      Depend(&after, *device);
      waited = false;
    }
  }
  if (waited && everything) {
    std::erase_if(after, [&](const Dependency& work) {
      return wait(*work.timeline, work.stamp);
    });
  }
  departure->actor = {};
  departure->capture = 0;
  return after.empty() && departure->graphs.empty();
}

void Engine::Free(void* pointer, StreamRef stream, KnownId known) {
  if (pointer == nullptr || forked_) return;
  Tenancy tenancy;
  Pool& pool = Locate(pointer, "free", &tenancy);
  stream = Effective(stream);
  Caller caller;
  Departure departure = Depart(pool, tenancy, stream, known, &caller);

  const std::size_t dressed = tenancy.note.dressed;
  const bool everything = dressed != 0 || !options_.cache_memory;
  std::optional<std::size_t> damage;
  // The device cannot be waited for, nor memory released, during a capture.
  const bool capturing = caller.capture.capturing;
  if (!capturing &&
      (everything || stream.form() == StreamRef::Form::kSynchronous) &&
      WaitFor(pool, &departure, everything) && dressed != 0) {
    damage = Undress(*devices_.driver(), pool, options_, pointer, dressed);
  }
  if (options_.nvtx) devices_.driver()->RetractBlock(pointer);

  Recorder::Entry entry(recorder(),
                        {Recorder::Op::kFree, pool.kind(), pool.device(), 0,
                         caller.actor.id, ThisThread().id});
  departure.witness = entry.witness();
  if (!pool.Free(pointer, std::move(departure))) {
    ThrowBadPointer(pointer, "free");
  }
  if (!options_.cache_memory && !capturing) {
    try {
      pool.supplier().Trim(0);
    } catch (const DriverError&) {
      // The next call releases it, or says why not.
    }
  }
  if (damage) {
    throw GuardViolation(
        "the block of " + std::to_string(dressed) + " bytes at " +
        FormatPointer(pointer) +
        (tenancy.tag != 0 ? ", tagged " + Quote(TagName(tenancy.tag)) + ","
                          : "") +
        " was overrun: its guard bytes changed, first at offset " +
        std::to_string(dressed + *damage));
  }
}

void Engine::RecordStream(void* pointer, StreamRef stream) {
  if (pointer == nullptr || forked_) return;
  Tenancy tenancy;
  Pool& pool = Locate(pointer, "record a stream for", &tenancy);
  Note note;
  Caller caller;
  try {
    caller = devices_.Resolve(stream, pool.device(), any_scope_);
    if (caller.actor.role() == Role::kThread) {
      if (Timeline* other = devices_.OtherDefaults(pool.device())) {
        note.readers.push_back({other->shared_from_this(), nullptr});
      }
    }
  } catch (const DriverError&) {
    caller = {};
  }
  const Actor& actor = caller.actor;
  if (actor.timeline != nullptr) {
    note.readers.push_back(
        {actor.timeline->shared_from_this(),
         actor.role() == Role::kRaw ? actor.stream : nullptr});
  } else {  // The work may be anywhere.
    for (auto& device : devices_.InUse())
      note.readers.push_back({device, nullptr});
  }
  KeepForGraphs(caller.capture.capturing, &note.graphs);
  if (!pool.Annotate(pointer, note)) {
    ThrowBadPointer(pointer, "record a stream for");
  }
  Recorder::Entry entry(
      recorder(), {Recorder::Op::kUse, pool.kind(), pool.device(), 0, actor.id,
                   ThisThread().id});
  if (Witness* witness = entry.witness()) {
    witness->Saw(reinterpret_cast<Address>(pointer));
  }
}

}  // namespace cucache::detail
