// Writes an allocator's calls as a trace, in format 1 of docs/traces.md.
#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/lock.h"
#include "pool/request.h"
#include "report/call_stacks.h"
#include "report/quiet_file.h"

namespace cucache::detail {

class Recorder {
 public:
  enum class Op : std::uint8_t { kAlloc, kFree, kUse, kFail, kHeld, kCapacity };

  struct Event {
    Op op = Op::kAlloc;
    MemoryKind kind = MemoryKind::kDevice;
    int device = 0;
    std::uint32_t tag = 0;
    std::uint64_t actor = 0;
    std::uint64_t thread = 0;
    std::size_t bytes = 0;
    std::size_t rows = 1;
    std::size_t alignment = 0;
    Address address = 0;  // Gives the block its id.
    std::uint32_t stack = 0;
  };

  // One call, recorded if and when a pool says that it happened. Does nothing
  // with a null recorder.
  class Entry final : public HeapObserver {
   public:
    Entry(Recorder* recorder, const Event& event)
        : recorder_(recorder), event_(event) {
      if (recorder != nullptr && recorder->stacks_ && event.op == Op::kAlloc) {
        event_.stack = recorder->stacks_->Capture();
      }
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    // The file is written here, when no pool's lock is held.
    ~Entry() {
      if (due_) recorder_->Flush();
    }

    HeapObserver* observer() { return recorder_ != nullptr ? this : nullptr; }
    void Saw(Address address) noexcept override;
    // The allocation ran out of memory, with `held` bytes held and room for
    // `capacity` in all (0 if that is not known). There must be a recorder.
    void Failed(std::size_t held, std::size_t capacity) noexcept;

   private:
    Recorder* recorder_;
    Event event_;
    bool due_ = false;
  };

  // Allocations get call stacks of this depth, unless it is 0.
  Recorder(const std::string& path, int stack_depth);
  ~Recorder() { Flush(); }

  void Flush() noexcept;
  // At exit: nothing later will flush, so each event is written at once.
  void StopBatching() noexcept;

 private:
  // A crash loses at most this many events.
  static constexpr std::size_t kBatch = 512;

  // Returns whether it is time to flush.
  bool Queue(std::initializer_list<Event> events) noexcept;

  // These two hold write_mutex_.
  bool WriteNewFrames();
  // The cells from `stream` on, which seldom change.
  const std::string& Tail(const Event& event);

  const std::unique_ptr<CallStacks> stacks_;  // Null if none are recorded.

  Lock lock_;  // Guards the next three.
  std::vector<Event> events_;
  std::size_t batch_ = kBatch;
  bool lost_ = false;

  std::mutex write_mutex_;  // Guards the rest, and keeps batches in order.
  std::vector<Event> writing_;
  std::array<Event, 2> lasts_;  // The events that tails_ were made for.
  std::array<std::string, 2> tails_;
  std::string text_;
  Address first_ = 0;  // Of the first event.
  QuietFile file_;
  bool failed_ = false;
};

}  // namespace cucache::detail
