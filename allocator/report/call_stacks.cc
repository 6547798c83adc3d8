#include "report/call_stacks.h"

#include <fmt/format.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <exception>

namespace cucache::detail {
namespace {

// The most that the trace format allows.
constexpr int kDeepestStack = 256;
// Taken beyond the depth, for cucache's own frames, which are then dropped.
constexpr std::size_t kMostOwnFrames = 24;

// Fills a vector to its capacity, and so never allocates while unwinding.
_Unwind_Reason_Code NoteFrame(_Unwind_Context* context, void* addresses) {
  auto& stack = *static_cast<std::vector<std::uintptr_t>*>(addresses);
  const std::uintptr_t next = _Unwind_GetIP(context);
  if (next == 0 || stack.size() == stack.capacity()) return _URC_END_OF_STACK;
  stack.push_back(next - 1);  // Within the call, not after it.
  return _URC_NO_REASON;
}

// In a static link, only its name shows that a function is cucache's.
bool IsCucaches(const Symbols::Place& place) {
  const std::string name = place.function.substr(0, place.function.find('('));
  return place.module.starts_with("libcucache") ||
         name.starts_with("cucache::") || name.starts_with("__wrap_cuda") ||
         name.find("cucache::detail") != std::string::npos;
}

}  // namespace

CallStacks::CallStacks(int depth)
    : depth_(std::clamp(depth, 1, kDeepestStack)) {}

std::uint32_t CallStacks::Capture() noexcept {
  const int saved_errno = errno;
  std::uint32_t id = 0;
  try {
    Addresses stack;
    stack.reserve(depth_ + kMostOwnFrames);
    _Unwind_Backtrace(NoteFrame, &stack);
    const std::lock_guard lock(mutex_);
    const auto known = stacks_.find(stack);
    id = known != stacks_.end() ? known->second : Add(stack);
  } catch (const std::exception&) {
    id = 0;  // The allocation is recorded without its stack.
  }
  errno = saved_errno;
  return id;
}

std::uint32_t CallStacks::Add(const Addresses& stack) {
  std::size_t first = 0;
  while (first < stack.size() && IsCucaches(symbols_.Find(stack[first])))
    ++first;
  std::uint32_t id = 0;
  for (std::size_t i = std::min(first + depth_, stack.size()); i > first; --i) {
    id = FrameId(id, stack[i - 1]);
  }
  return stacks_[stack] = id;
}

std::uint32_t CallStacks::FrameId(std::uint32_t caller,
                                  std::uintptr_t address) {
  std::uint32_t& id = frames_[{caller, address}];
  if (id != 0) return id;
  const Symbols::Place place = symbols_.Find(address);
  // The id is set last, so that none is ever used without its name.
  new_frames_.push_back({last_id_ + 1, caller,
                         fmt::format("{}{}[{}+{:#x}]", place.function,
                                     place.function.empty() ? "" : " ",
                                     place.module, place.offset)});
  return id = ++last_id_;
}

std::vector<CallStacks::Frame> CallStacks::TakeNewFrames() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_frames_, {});
}

}  // namespace cucache::detail
