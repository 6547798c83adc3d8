#include "pool/pool.h"

#include <algorithm>

namespace cucache::detail {
namespace {

HeapPolicy PolicyOf(const CuAllocatorOptions& options, MemoryKind kind) {
  // Host memory is slow to obtain and rarely shared, so `direct` leaves it be.
  const bool direct =
      !options.cache_memory ||
      (options.source == Source::kDirect && kind == MemoryKind::kDevice);
  return {!direct, options.memory_factor, options.delete_factor,
          options.cache_memory};
}

bool AllReleased(const Graphs& graphs) {
  return std::all_of(graphs.begin(), graphs.end(),
                     [](const auto& graph) { return graph->released.load(); });
}

}  // namespace

Pool::Pool(Driver& driver, int device, MemoryKind kind,
           const CuAllocatorOptions& options, const DeviceTimelines& timelines)
    : heap_(PolicyOf(options, kind)),
      device_(device),
      kind_(kind),
      supplier_({heap_, driver, meter_, device, kind, options.nvtx}, options,
                timelines) {}

void* Pool::MallocLocked(Lane& lane, std::size_t size, std::size_t alignment,
                         std::uint32_t tag, Witness* witness) {
  Block* block = heap_.TakeCached(lane, size, alignment);
  if (block == nullptr) block = heap_.Take(lane, size, alignment);
  if (block == nullptr) return nullptr;
  block->owner = lane.id();
  if (witness != nullptr) witness->Saw(block->address);
  return heap_.Lend(block, size, tag);
}

void* Pool::MallocOnRaw(std::uint64_t stream_id, std::size_t size,
                        std::size_t alignment, std::uint32_t tag) {
  const std::lock_guard lock(heap_.lock());
  Lane* lane = heap_.FindRawLane(stream_id);
  if (lane == nullptr || lane->timeline->device() != device_) return nullptr;
  return MallocLocked(*lane, size, alignment, tag, nullptr);
}

bool Pool::FreeOnRaw(std::uint64_t stream_id, StreamHandle stream,
                     void* pointer) {
  std::shared_ptr<Timeline> timeline;  // Destroyed after the lock is released.
  std::unique_lock lock(heap_.lock());
  Lane* lane = nullptr;
  const auto find = [&] {
    lane = heap_.FindRawLane(stream_id);
    return lane != nullptr ? FindOrdinary(*lane, pointer) : nullptr;
  };
  if (find() == nullptr) return false;
  timeline = lane->timeline;
  lock.unlock();
  // The mark comes first, as a cached block is stamped with the latest one.
  timeline->MarkRaw(stream);
  lock.lock();
  Block* block = find();
  if (block == nullptr) return false;
  heap_.Reclaim(block);
  heap_.Cache(*lane, block);
  return true;
}

Lane& Pool::Bind(const Actor& actor) {
  const std::lock_guard lock(heap_.lock());
  return heap_.LaneOf(actor);
}

void* Pool::Lend(Block* block, const Need& need, const Actor& actor) {
  block->owner = actor.id;
  if (need.witness != nullptr) need.witness->Saw(block->address);
  return heap_.Lend(block, need.used, need.tag);
}

bool Pool::TimeToTidy() {
  if (heap_.lane_count() < tidy_at_) return false;
  tidy_at_ = 2 * heap_.lane_count();
  return true;
}

void Pool::Tidy() {
  supplier_.Tidy();
  const std::lock_guard lock(heap_.lock());
  tidy_at_ = 2 * heap_.lane_count() + 16;
}

void* Pool::Take(const Need& need, const Actor& actor) {
  std::unique_lock lock(heap_.lock());
  if (TimeToTidy()) [[unlikely]] {
    lock.unlock();
    Tidy();
    lock.lock();
  }
  // Made even for an idle need, since Free finds a taker's timeline in its
  // lane.
  Lane& own = heap_.LaneOf(actor);
  if (!heap_.policy().reuses) return nullptr;
  Lane& lane = need.idle ? heap_.idle() : own;
  Block* block = heap_.TakeCached(lane, need.size, need.alignment);
  if (block == nullptr) block = heap_.Take(lane, need.size, need.alignment);
  return block != nullptr ? Lend(block, need, actor) : nullptr;
}

void* Pool::Supply(const Need& need, const Actor& actor) {
  const auto turn = supplier_.TakeTurn();
  Block* block = supplier_.Supply(need, actor);
  if (block == nullptr) return nullptr;
  const std::lock_guard lock(heap_.lock());
  return Lend(heap_.Admit(block, need.used), need, actor);
}

void* Pool::TakeFromCapture(const Need& need, const Actor& actor,
                            std::uint64_t capture) {
  decltype(parked_)::node_type node;  // Destroyed after the lock is released.
  const std::lock_guard lock(heap_.lock());
  heap_.LaneOf(actor);  // As in Take.
  if (!heap_.policy().reuses) return nullptr;
  const std::uint64_t id = actor.id_in_capture();
  const auto last = parked_.upper_bound({capture, id, 2 * need.size});
  for (auto entry = parked_.lower_bound({capture, id, need.size});
       entry != last; ++entry) {
    Block* block = entry->second.pending.block;
    if (block->Padding(need.alignment) != 0) continue;
    node = parked_.extract(entry);
    parked_bytes_ -= block->size;
    return Lend(heap_.Admit(block, need.used), need, actor);
  }
  return nullptr;
}

Block* Pool::FindLive(const void* pointer) const {
  Block* block = heap_.Find(reinterpret_cast<Address>(pointer));
  return block != nullptr && block->live() ? block : nullptr;
}

bool Pool::Inspect(const void* pointer, Tenancy* tenancy) {
  const std::lock_guard lock(heap_.lock());
  const Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  tenancy->taker = block->owner;
  tenancy->used = block->used;
  tenancy->tag = block->tag;
  if (RoleOf(block->owner) == Role::kStream) {
    // Its lane is dropped only when it has died and its work has finished.
    if (const Lane* lane = heap_.FindLane(block->owner)) {
      tenancy->taker_timeline = lane->timeline;
    }
  }
  if (block->state == Block::kNoted) tenancy->note = notes_.at(block);
  return true;
}

bool Pool::Annotate(const void* pointer, const Note& addition) {
  const std::lock_guard lock(heap_.lock());
  Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  Note& note = notes_[block];
  block->state = Block::kNoted;
  for (const Note::Reader& reader : addition.readers) {
    if (std::none_of(note.readers.begin(), note.readers.end(),
                     [&](const Note::Reader& known) {
                       return known.timeline == reader.timeline;
                     })) {
      note.readers.push_back(reader);
    }
  }
  for (const auto& graph : addition.graphs) {
    if (std::find(note.graphs.begin(), note.graphs.end(), graph) ==
        note.graphs.end()) {
      note.graphs.push_back(graph);
    }
  }
  // A block that another stream shares is not reused within its capture.
  note.capture = addition.capture;
  note.dressed = std::max(note.dressed, addition.dressed);
  return true;
}

void Pool::MakePending(Pending pending, const Graphs& released) {
  for (const auto& graph : released) {
    for (const auto& device : graph->devices) {
      pending.after.push_back({device, device->now()});
    }
  }
  heap_.pending().push_back(std::move(pending));
}

bool Pool::Free(void* pointer, Departure departure) {
  decltype(notes_)::node_type note;  // Destroyed after the lock is released.
  std::unique_lock lock(heap_.lock());
  Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  const bool plain = departure.after.empty() && departure.graphs.empty();
  Lane* lane = plain ? &heap_.LaneOf(departure.actor) : nullptr;
  if (block->state == Block::kNoted) note = notes_.extract(block);
  if (departure.witness != nullptr) departure.witness->Saw(block->address);
  heap_.Reclaim(block);

  if (plain) {
    block->owner = lane->id();
    heap_.Cache(*lane, block);
  } else {
    heap_.Withdraw(block);
    Pending pending{block, std::move(departure.after)};
    if (AllReleased(departure.graphs)) {
      MakePending(std::move(pending), departure.graphs);
    } else {
      const std::uint64_t actor =
          departure.capture ? departure.actor.id_in_capture() : 0;
      parked_bytes_ += block->size;
      parked_.emplace(ParkingKey(departure.capture, actor, block->size),
                      Parked{std::move(pending), std::move(departure.graphs)});
    }
  }
  const bool tidy = TimeToTidy();
  lock.unlock();
  if (tidy) Tidy();
  return true;
}

void Pool::Unpark() {
  const std::lock_guard lock(heap_.lock());
  std::erase_if(parked_, [&](auto& entry) {
    const Parked& parked = entry.second;
    if (!AllReleased(parked.graphs)) return false;
    parked_bytes_ -= parked.pending.block->size;
    MakePending(parked.pending, parked.graphs);
    return true;
  });
}

Status Pool::Reset() {
  // Waiting would create a context on a device that may have none.
  if (empty()) return Status::kSuccess;
  const Status status = supplier_.ReleaseAll();
  if (status != Status::kSuccess) return status;
  decltype(notes_) notes;  // Both are destroyed after the lock is released.
  decltype(parked_) parked;
  const std::lock_guard lock(heap_.lock());
  notes.swap(notes_);
  parked.swap(parked_);
  parked_bytes_ = 0;
  return status;
}

void* Pool::RegionOf(const void* pointer) const {
  const std::lock_guard lock(heap_.lock());
  const Arena::Region* region =
      heap_.arena().RegionAt(reinterpret_cast<Address>(pointer));
  return region ? reinterpret_cast<void*>(region->first->address) : nullptr;
}

std::optional<Block> Pool::BlockAround(const void* pointer) const {
  const auto address = reinterpret_cast<Address>(pointer);
  const std::lock_guard lock(heap_.lock());
  const Arena::Region* region = heap_.arena().RegionAt(address);
  if (region == nullptr) return std::nullopt;
  const Block* block = region->first;
  while (block->end() <= address) block = block->right;
  return *block;
}

std::vector<Block> Pool::Blocks(bool live_only) const {
  std::vector<Block> blocks;
  const std::lock_guard lock(heap_.lock());
  heap_.arena().ForEachBlock([&](const Block& block) {
    if (live_only ? block.live() : block.state != Block::kHole) {
      blocks.push_back(block);
    }
  });
  return blocks;
}

bool Pool::empty() const {
  const std::lock_guard lock(heap_.lock());
  return heap_.arena().regions().empty();
}

std::uint64_t Pool::frees() const {
  const std::lock_guard lock(heap_.lock());
  return heap_.frees();
}

CuAllocatorStats Pool::Stats() const {
  CuAllocatorStats stats;
  stats.device = device_;
  stats.kind = kind_;
  const std::lock_guard lock(heap_.lock());
  heap_.FillStats(&stats);
  supplier_.FillStats(&stats);
  stats.graph_bytes = parked_bytes_;
  return stats;
}

void Pool::SelfCheck() {
  const auto turn = supplier_.TakeTurn();
  const std::lock_guard lock(heap_.lock());
  heap_.SelfCheck(parked_bytes_);
  Require(heap_.held() <= supplier_.limit(), "the limit is not passed");
  for (const auto& [block, note] : notes_) {
    Require(block->state == Block::kNoted, "only live blocks have notes");
  }
}

}  // namespace cucache::detail
