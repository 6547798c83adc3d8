#include "report/call_stacks.h"

#include <fmt/format.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <exception>

#include "cucache/stacks.h"

namespace cucache::detail {
namespace {

// The most that the trace format allows.
constexpr int kDeepestStack = 256;
// Taken beyond the depth, for cucache's own frames, which are then dropped.
constexpr std::size_t kMostOwnFrames = 24;

constinit std::atomic<StackReader> stack_reader{nullptr};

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

CallStacks::CallStacks(int depth, std::function<void(const Frame&)> announce)
    : depth_(std::clamp(depth, 1, kDeepestStack)),
      announce_(std::move(announce)) {}

std::uint32_t CallStacks::Capture() noexcept {
  const int saved_errno = errno;
  std::uint32_t id = 0;
  try {
    if (const StackReader read = stack_reader) id = AddNamed(read(depth_));
    if (id == 0) id = CaptureNative();
  } catch (const std::exception&) {
    id = 0;  // The allocation is recorded without its stack.
  }
  errno = saved_errno;
  return id;
}

std::uint32_t CallStacks::CaptureNative() {
  Addresses stack;
  stack.reserve(depth_ + kMostOwnFrames);
  _Unwind_Backtrace(NoteFrame, &stack);
  const std::lock_guard lock(mutex_);
  const auto known = stacks_.find(stack);
  return known != stacks_.end() ? known->second : Add(stack);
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
  return id = NewFrame(caller, fmt::format("{}{}[{}+{:#x}]", place.function,
                                           place.function.empty() ? "" : " ",
                                           place.module, place.offset));
}

std::uint32_t CallStacks::AddNamed(const std::vector<std::string>& names) {
  const std::lock_guard lock(mutex_);
  std::uint32_t caller = 0;
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    std::uint32_t& id = named_frames_[{caller, *name}];
    if (id == 0) id = NewFrame(caller, *name);
    caller = id;
  }
  return caller;
}

std::uint32_t CallStacks::NewFrame(std::uint32_t caller,
                                   const std::string& name) {
  announce_({last_id_ + 1, caller, name});
  return ++last_id_;
}

}  // namespace cucache::detail

void cucache::SetStackReader(StackReader reader) {
  detail::stack_reader = reader;
}
