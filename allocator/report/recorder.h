// Writes an allocator's calls as a trace, in format 2 of docs/traces.md.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "base/lock.h"
#include "base/trace_rows.h"
#include "cucache/options.h"
#include "pool/request.h"
#include "report/call_stacks.h"
#include "report/trace_file.h"

namespace cucache::detail {

// Thread-safe.
class Recorder {
 public:
  // Who made a call, and on what.
  struct Origin {
    explicit Origin(int its_device = 0,
                    MemoryKind its_kind = MemoryKind::kDevice);
    // `stream` is what the call's argument came to.
    Origin(int its_device, MemoryKind its_kind, const Caller& caller,
           StreamRef stream);

    // These make the tail of a row.
    struct Cells {
      RowStream stream;
      std::uint64_t thread = 0;
      std::size_t alignment = 0;
      std::uint32_t tag = 0;
      std::uint32_t stack = 0;
      int device = 0;
      MemoryKind kind = MemoryKind::kDevice;

      bool operator==(const Cells&) const = default;
    } cells;
    std::uint64_t capture = 0;  // That its stream is in.
    // In a capture, the timeline of a Stream, which can be asked about it
    // later.
    std::weak_ptr<Timeline> timeline;
  };

  // A call about a block, recorded if and when a pool says that it happened.
  class Entry final : public HeapObserver {
   public:
    // A free or a use.
    Entry(Recorder& recorder, std::string_view op, const Origin& origin)
        : recorder_(recorder), head_{op}, origin_(origin) {
      recorder.LookForEndedCaptures();
    }
    // An allocation. This takes its stack, so the caller holds no lock.
    Entry(Recorder& recorder, const Origin& origin, Shape shape,
          std::size_t alignment, std::uint32_t tag);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() = default;

    void Saw(Address address) noexcept override;
    // The allocation ran out of memory. The pool held `held` bytes, and could
    // have held `room`, or `limit` if that is less. Each is 0 if not known.
    void Failed(std::size_t held, std::size_t room, std::size_t limit) noexcept;

   private:
    Recorder& recorder_;
    RowHead head_;
    Origin origin_;
  };

  explicit Recorder(const CuAllocatorOptions& options);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() = default;

  void NoteOptions(const CuAllocatorOptions& options);
  // A row about no block, from the calling thread.
  void Note(const RowHead& head, int device = 0) noexcept;
  // Ends every capture that has been seen. Any that goes on is seen again at
  // its next call.
  void EndCaptures() noexcept;
  // Nothing tells of the end of a capture that has no scope, so this asks CUDA.
  // The caller holds no lock.
  void LookForEndedCaptures() noexcept {
    if (any_capture_.load(std::memory_order_relaxed)) AskAboutCaptures();
  }
  // Says that the recording is whole. Rows may still follow, as from a static
  // destructor.
  void Finish() noexcept;

 private:
  using Cells = Origin::Cells;
  struct Tail {
    Cells cells;
    std::string text;
  };

  void Write(const RowHead& head, const Cells& cells) noexcept
      CUCACHE_REQUIRES(lock_);
  void NoteTime() noexcept CUCACHE_REQUIRES(lock_);
  void NoteCapture(const Origin& origin) noexcept CUCACHE_REQUIRES(lock_);
  void AppendRow(const std::string& row);
  void AskAboutCaptures() noexcept;

  const std::unique_ptr<CallStacks> stacks_;  // Null if none are recorded.

  std::atomic<bool> any_capture_{false};  // On a Stream.

  Lock lock_;
  TraceFile file_ CUCACHE_GUARDED_BY(lock_);
  // Tails seldom change, so their text is kept, by a hash of their cells.
  std::array<Tail, 64> tails_ CUCACHE_GUARDED_BY(lock_);
  // By stream, and for a default stream by thread.
  std::map<std::pair<RowStream, std::uint64_t>, Origin> captures_
      CUCACHE_GUARDED_BY(lock_);
  Address first_ CUCACHE_GUARDED_BY(lock_) = 0;  // Of the first block.
  std::uint64_t first_time_ CUCACHE_GUARDED_BY(lock_) = 0;
  std::uint64_t last_time_ CUCACHE_GUARDED_BY(lock_) = 0;
};

}  // namespace cucache::detail
