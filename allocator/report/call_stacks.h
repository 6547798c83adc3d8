#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "report/symbols.h"

namespace cucache::detail {

// The call stacks from which a program allocates, as a tree of numbered frames.
// Each frame is named when it is first seen, while its module is sure to be
// loaded. Thread-safe.
class CallStacks {
 public:
  struct Frame {
    std::uint32_t id = 0;
    std::uint32_t caller = 0;  // 0 for the outermost that is kept.
    std::string name;          // "Load(int) [trainer+0x1a2b]".
  };

  // Keeps this many of the innermost frames outside cucache.
  explicit CallStacks(int depth);

  // Gives the id of the calling thread's innermost frame, or 0 if there is no
  // memory for it. It is slow, so the caller holds no lock of a pool's.
  std::uint32_t Capture() noexcept;

  // The frames that are new since the last call, callers first.
  std::vector<Frame> TakeNewFrames();

 private:
  using Addresses = std::vector<std::uintptr_t>;  // Innermost first.

  std::uint32_t Add(const Addresses& stack);
  std::uint32_t FrameId(std::uint32_t caller, std::uintptr_t address);

  const std::size_t depth_;
  std::mutex mutex_;  // Guards the rest.
  Symbols symbols_;
  std::map<Addresses, std::uint32_t> stacks_;  // As they were captured.
  std::map<std::pair<std::uint32_t, std::uintptr_t>, std::uint32_t> frames_;
  std::uint32_t last_id_ = 0;
  std::vector<Frame> new_frames_;
};

}  // namespace cucache::detail
