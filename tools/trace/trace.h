// A trace in memory, whichever tool wrote it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cucache/types.h"

namespace cucache::trace {

enum class Op : std::uint8_t {
  kAlloc,
  kFree,
  kUse,  // RecordStream.

  // The rest are about no block.
  kWait,   // The program waited for the device of Event::pool.
  kLimit,  // SetLimit on that pool, to Event::bytes.
  kTrim,   // Trim, down to Event::bytes.
  // Event::stream joins the graph capture of the number Event::bytes, or with 0
  // leaves it.
  kCapture,
  kDestroy,  // The graph of that capture has gone.
  // The GraphScope of the number Event::rows opens, closes, or has its Release
  // called. Its memory has the number Event::bytes.
  kOpen,
  kClose,
  kRenounce,
  kRelease,  // The last GraphScope or GraphPool with that memory has gone.
};

inline constexpr std::array<std::string_view, 12> kOpNames{
    "alloc",   "free",    "use",  "wait",  "limit",    "trim",
    "capture", "destroy", "open", "close", "renounce", "release"};

// Values of Event::stream. Other streams are numbered from 1, in order of first
// use, and each belongs to one device.
inline constexpr std::uint32_t kDefaultStream = 0;  // The thread's.
inline constexpr std::uint32_t kSynchronous = ~std::uint32_t{0};
inline constexpr std::uint32_t kDeferred = kSynchronous - 1;
inline constexpr std::uint32_t kLegacy = kSynchronous - 2;

// Event::pool, for what concerns every pool.
inline constexpr std::uint8_t kEveryPool = 0xFF;

inline constexpr int kMaxDevices = 64;

// What a request adds to the bytes live: rows padded to 512 bytes if there are
// several, and the whole rounded up to 256.
constexpr std::uint64_t LiveBytes(std::uint64_t bytes, std::uint64_t rows) {
  return rows > 1 ? (bytes + 511) / 512 * 512 * rows
                  : (bytes + 255) / 256 * 256;
}

// Every name is resolved to a small index, so that a replay looks nothing up.
// A free or a use repeats its block's bytes, rows, pool and tag.
struct Event {
  std::uint64_t bytes = 0;  // Of one row.
  std::uint32_t rows = 1;   // More than one means MallocPitch.
  // Below Trace::slots, and shared by no two blocks that are live together.
  std::uint32_t slot = 0;
  std::uint32_t stream = kDefaultStream;
  std::uint32_t thread = 0;  // Numbered in order of first use.
  std::uint32_t tag = 0;     // Into Trace::tags and Trace::tag_stacks.
  std::uint8_t pool = 0;     // Into Trace::pools.
  std::uint8_t alignment_log2 = 0;
  Op op = Op::kAlloc;
  bool raw = false;  // The stream was named by its cudaStream_t.

  bool has_block() const { return op <= Op::kUse; }
  std::uint64_t live_bytes() const { return LiveBytes(bytes, rows); }
  // What it adds to the bytes live; for a free, that wraps.
  std::uint64_t change() const {
    return op == Op::kAlloc  ? live_bytes()
           : op == Op::kFree ? -live_bytes()
                             : 0;
  }
  std::size_t alignment() const {
    return alignment_log2 == 0 ? 0 : std::size_t{1} << alignment_log2;
  }
  friend bool operator==(const Event&, const Event&) = default;
};

// The innermost frame of a call stack. Stacks share their callers, which always
// come earlier in Trace::stacks, and stack 0 is the empty one.
struct StackNode {
  static constexpr std::uint32_t kMaxDepth = 256;

  std::uint32_t caller = 0;  // Into Trace::stacks.
  std::uint32_t frame = 0;   // Into Trace::frames.
  std::uint32_t depth = 0;
};

// A run of addresses that an allocator holds.
struct Span {
  enum class State : std::uint8_t { kLive, kCached, kFree };

  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  State state = State::kLive;
  std::uint32_t tag = 0;  // Of a live block, as Event::tag.
  // It begins a segment, even if the last one ends at its address.
  bool starts_segment = false;
};

// A request that ran out of memory in the recorded program.
struct Failure {
  Event request;
  // Into Trace::events: the request's own in a WholeProgram, and otherwise the
  // one that follows it.
  std::size_t event = 0;
  // What the program's allocator held, and the most that it could have held.
  // Each is 0 if the file does not say.
  std::uint64_t held_bytes = 0;
  std::uint64_t capacity_bytes = 0;
};

// What a file tells of between two of its events: the free of the older block
// that `event.slot` indexes, or the failed request that it indexes.
struct Aside {
  std::size_t before = 0;  // Into Trace::events.
  Event event;
};

// A kind of memory on a device.
struct TracePool {
  int device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  std::uint64_t peak_live_bytes = 0;
  std::size_t peak_event = 0;  // The first after which that much is live.

  // What the allocator that wrote the file had reserved at most, if it says,
  // and the most that blocks older than the recording took of that.
  std::uint64_t peak_reserved_bytes = 0;
  std::uint64_t older_bytes = 0;
  // The bytes that it had reserved, from each of these events on.
  struct Reserved {
    std::size_t event = 0;
    std::uint64_t bytes = 0;
  };
  std::vector<Reserved> reserved;
  // How it had placed its blocks at the last failure, or else at the peak. By
  // address; empty if the file does not say.
  std::vector<Span> layout;
  // What the device had for the program, whatever its cap; 0 if not known.
  std::uint64_t device_bytes = 0;
};

// How the recorded program ran, as far as its file says.
struct Program {
  enum class Allocator {
    kCucache,
    kCucacheInPyTorch,  // As a snapshot shows it.
    kPyTorch,
    kExpandable,  // PyTorch's, with expandable segments.
    kRmm,
  };
  static constexpr std::array<std::string_view, 5> kAllocatorNames{
      "cucache", "cucache-in-pytorch", "pytorch", "pytorch-expandable", "rmm"};

  // One of cucache's options.
  struct Setting {
    std::string name;
    std::string value;
    bool in_code = false;  // So an environment variable may not change it.
  };

  Allocator allocator = Allocator::kCucache;
  std::vector<Setting> settings;
  // It may have needed more before the first event, or after the last.
  bool lacks_start = false;
  bool lacks_end = false;

  bool on_cucache() const { return allocator <= Allocator::kCucacheInPyTorch; }
  // It was recorded by cucache, which lists its options.
  bool recorded() const {
    return allocator == Allocator::kCucache && !settings.empty();
  }
  bool in_pytorch() const {
    return allocator != Allocator::kCucache && allocator != Allocator::kRmm;
  }
};

// The time of an event, from the first that has one.
struct Tick {
  std::size_t event = 0;  // Into Trace::events.
  std::uint64_t microseconds = 0;
};

struct Trace {
  std::string name;    // The file's, fit to print.
  std::string format;  // "cucache trace", "PyTorch snapshot" and so on.
  Program program;
  std::vector<Event> events;
  std::vector<Tick> ticks;       // For some events, if the file has times.
  std::vector<Event> leftovers;  // A free for each block live at the end.
  std::vector<TracePool> pools;
  // An allocation's site is its tag and its stack together, so a tag is here
  // once for each stack that it occurs with.
  std::vector<std::string> tags{""};
  std::vector<std::uint32_t> tag_stacks{0};  // Into `stacks`.
  std::vector<StackNode> stacks{{}};
  std::vector<std::string> frames;     // "src/model.py:12 forward".
  std::vector<int> stream_devices{0};  // By Event::stream.
  std::uint32_t slots = 0;
  std::uint32_t threads = 1;
  bool has_graphs = false;

  // The rest of the program, which WholeProgram merges into the events.
  std::vector<Event> older;  // Allocations made before the recording began.
  std::vector<Failure> failures;
  std::vector<Aside> asides;
  // After that merge: the number of older allocations, which come first.
  std::size_t first_recorded = 0;
  std::vector<std::string> merge_warnings;  // What it had to leave out.

  std::uint64_t peak_live_bytes = 0;  // The sum of the pools' peaks.
  std::uint64_t dropped_frees = 0;    // Of blocks older than the recording.
  std::vector<std::string> comments;  // From the top of a CSV file.
  std::vector<std::string> warnings;  // For the user, each a whole sentence.
};

// Hears now and then what long work is doing, and the share of it that is done.
using Progress = std::function<void(std::string_view stage, double share)>;

}  // namespace cucache::trace
