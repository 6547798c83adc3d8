#pragma once

#include <cstdint>
#include <functional>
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

  // Keeps this many of the innermost frames outside cucache. Each frame is
  // given to `announce` before its id is used, and after its caller.
  CallStacks(int depth, std::function<void(const Frame&)> announce);

  // Gives the id of the calling thread's innermost frame, or 0 if there is no
  // memory for it. It is slow, so the caller holds no lock of a pool's.
  std::uint32_t Capture() noexcept;

 private:
  using Addresses = std::vector<std::uintptr_t>;  // Innermost first.

  std::uint32_t Add(const Addresses& stack);
  std::uint32_t FrameId(std::uint32_t caller, std::uintptr_t address);
  std::uint32_t CaptureNative();
  std::uint32_t AddNamed(const std::vector<std::string>& names);
  std::uint32_t NewFrame(std::uint32_t caller, const std::string& name);

  const std::size_t depth_;
  const std::function<void(const Frame&)> announce_;
  std::mutex mutex_;  // Guards the rest.
  Symbols symbols_;
  std::map<Addresses, std::uint32_t> stacks_;  // As they were captured.
  std::map<std::pair<std::uint32_t, std::uintptr_t>, std::uint32_t> frames_;
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> named_frames_;
  std::uint32_t last_id_ = 0;
};

}  // namespace cucache::detail
