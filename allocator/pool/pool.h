// One kind of memory on one device: a heap, its supplier, and the blocks that
// need more than a lane. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "pool/supplier.h"

namespace cucache::detail {

// What Free must know of a live block that is not an ordinary one.
struct Note {
  struct Reader {
    std::shared_ptr<Timeline> timeline;
    StreamHandle raw;  // For Role::kRaw, which must live until Free.
  };
  std::vector<Reader> readers;  // From RecordStream.
  Graphs graphs;                // Which have its address baked in.
  std::uint64_t capture = 0;    // In which it was allocated.
  std::size_t dressed = 0;      // Its exact size, if it has fills or a guard.
};

// A live block, as Free finds it.
struct Tenancy {
  std::uint64_t taker = 0;
  std::shared_ptr<Timeline> taker_timeline;  // If it is a Stream's.
  std::size_t used = 0;
  std::uint32_t tag = 0;
  Note note;
};

// Where a freed block goes: to `graphs` while any is unreleased, else among the
// pending if there is work to come `after`, else to `actor`'s lane.
struct Departure {
  Actor actor;
  std::vector<Dependency> after;
  Graphs graphs;
  std::uint64_t capture = 0;  // In which `actor` may use it again, if any.
  Witness* witness = nullptr;
};

class Pool {
 public:
  Pool(Driver& driver, int device, MemoryKind kind,
       const CuAllocatorOptions& options, const DeviceTimelines& timelines);

  int device() const { return device_; }
  MemoryKind kind() const { return kind_; }

  // ---- The fast paths, for a lane from Bind. They make no CUDA call. ----

  // The hit calls nothing, so that its caller needs no stack frame. That takes
  // three steps: the lock, the hit, and only if that gives null, the miss.
  // Whichever of the two comes last releases the lock.
  [[gnu::always_inline]] bool TryLock() { return heap_.lock().try_lock(); }
  [[gnu::always_inline]] void* Hit(Lane& lane, std::size_t size,
                                   std::size_t alignment, std::uint32_t tag) {
    Block* block = heap_.TakeCached(lane, size, alignment);
    if (block == nullptr) return nullptr;
    void* pointer = heap_.Lend(block, size, tag);
    heap_.lock().unlock();
    return pointer;
  }
  // Null if the lane has nothing at hand.
  void* Miss(Lane& lane, std::size_t size, std::size_t alignment,
             std::uint32_t tag) {
    const std::lock_guard lock(heap_.lock(), std::adopt_lock);
    Block* block = heap_.TakeInline(lane, size, alignment);
    if (block == nullptr) return nullptr;
    block->owner = lane.id();
    return heap_.Lend(block, size, tag);
  }

  // All three, waiting for the lock.
  void* Malloc(Lane& lane, std::size_t size, std::size_t alignment,
               std::uint32_t tag, Witness* witness = nullptr) {
    const std::lock_guard lock(heap_.lock());
    return MallocLocked(lane, size, alignment, tag, witness);
  }

  // False unless this is an ordinary live block that the lane took, and without
  // `wait`, if the lock is taken.
  [[gnu::always_inline]] bool Free(Lane& lane, void* pointer, bool wait,
                                   Witness* witness = nullptr) {
    if (wait) {
      heap_.lock().lock();
    } else if (!heap_.lock().try_lock()) [[unlikely]] {
      return false;
    }
    const std::lock_guard lock(heap_.lock(), std::adopt_lock);
    Block* block = FindOrdinary(lane, pointer);
    if (block == nullptr) [[unlikely]] {
      return false;
    }
    if (witness != nullptr) witness->Saw(block->address);
    heap_.Reclaim(block);
    heap_.Cache(lane, block);
    return true;
  }

  // The lane of a thread or a Stream, which lives as long as that does.
  Lane& Bind(const Actor& actor);

  // ---- The same for a raw stream that is not capturing, by CUDA's id. ----

  // Null if the stream has no lane here yet, or is another device's.
  void* MallocOnRaw(std::uint64_t stream_id, std::size_t size,
                    std::size_t alignment, std::uint32_t tag);
  // Records an event on `stream`.
  bool FreeOnRaw(std::uint64_t stream_id, StreamHandle stream, void* pointer);

  // ---- The general paths. ----

  // From memory at hand; null if there is none.
  void* Take(const Need& need, const Actor& actor);
  // From wherever it can be had; null if there is not enough.
  void* Supply(const Need& need, const Actor& actor);
  // A block that `actor` freed earlier in the same capture, or null.
  void* TakeFromCapture(const Need& need, const Actor& actor,
                        std::uint64_t capture);

  // These are false if `pointer` is not a live block.
  bool Inspect(const void* pointer, Tenancy* tenancy);
  bool Annotate(const void* pointer, const Note& addition);
  bool Free(void* pointer, Departure departure);

  // Lets go of the blocks whose graphs have all been released.
  void Unpark();

  // Forgets everything, and gives it back. Only if the device can be waited
  // for.
  Status Reset();

  Supplier& supplier() { return supplier_; }
  DriverMeter& meter() { return meter_; }

  // ---- Queries. ----

  // The start of the region that has `pointer`, or null.
  void* RegionOf(const void* pointer) const;
  // A copy of the block that has `pointer`. Slow.
  std::optional<Block> BlockAround(const void* pointer) const;
  // Copies, by address.
  std::vector<Block> Blocks(bool live_only) const;
  // Whether it has neither memory nor addresses.
  bool empty() const;
  std::uint64_t frees() const;
  CuAllocatorStats Stats() const;
  void SelfCheck();

  // 0 until the device has been probed.
  std::atomic<std::size_t> pitch_alignment{0};

 private:
  struct Parked {
    Pending pending;
    Graphs graphs;
  };
  // Capture, actor and size; the first two are 0 for a block that none may
  // reuse.
  using ParkingKey = std::tuple<std::uint64_t, std::uint64_t, std::size_t>;

  // Locked.
  void* MallocLocked(Lane& lane, std::size_t size, std::size_t alignment,
                     std::uint32_t tag, Witness* witness);
  // A live block with no note, that `lane` took; or null.
  Block* FindOrdinary(const Lane& lane, const void* pointer) const {
    Block* block = heap_.Find(reinterpret_cast<Address>(pointer));
    return block != nullptr && block->state == Block::kLive &&
                   block->owner == lane.id()
               ? block
               : nullptr;
  }
  void* Lend(Block* block, const Need& need, const Actor& actor);
  Block* FindLive(const void* pointer) const;
  void MakePending(Pending pending, const Graphs& released);
  bool TimeToTidy();
  void Tidy();

  Heap heap_;
  const int device_;
  const MemoryKind kind_;
  DriverMeter meter_;
  Supplier supplier_;

  // Guarded by the heap's lock.
  std::unordered_map<const Block*, Note> notes_;
  std::multimap<ParkingKey, Parked> parked_;
  std::size_t parked_bytes_ = 0;
  std::size_t tidy_at_ = 16;  // Lanes.
};

}  // namespace cucache::detail
