#include "api/free_mode.h"

#include <cstdlib>
#include <string>

#include "base/messages.h"
#include "base/switch.h"
#include "cucache/error.h"

namespace cucache {
namespace {

FreeMode FreeModeFromEnvironment() {
  const char* text = std::getenv("CUCACHE_FREE_MODE");
  if (text == nullptr || *text == '\0') return FreeMode::kDefault;
  try {
    return ParseFreeMode(text);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(std::string("CUCACHE_FREE_MODE: ") + error.what());
  }
}

}  // namespace

constinit std::atomic<FreeMode> detail::free_mode = detail::kUnreadMode;

const char* Name(FreeMode mode) {
  return mode == FreeMode::kWait       ? "wait"
         : mode == FreeMode::kDeferred ? "deferred"
         : mode == FreeMode::kAsync    ? "async"
                                       : "default";
}

FreeMode ParseFreeMode(std::string_view text) {
  for (const FreeMode mode : {FreeMode::kWait, FreeMode::kDeferred,
                              FreeMode::kAsync, FreeMode::kDefault}) {
    if (detail::Word(text) == Name(mode)) return mode;
  }
  throw InvalidArgument(detail::Quote(text) +
                        " is not one of wait, deferred, async, default");
}

void SetFreeMode(FreeMode mode) {
  if (mode < FreeMode::kWait || mode > FreeMode::kDefault) {
    throw InvalidArgument(std::to_string(static_cast<int>(mode)) +
                          " is not a free mode");
  }
  detail::free_mode = mode;
}

FreeMode GetFreeMode() {
  // A setter that runs meanwhile wins over the environment.
  if (FreeMode unread = detail::free_mode; unread == detail::kUnreadMode) {
    detail::free_mode.compare_exchange_strong(unread,
                                              FreeModeFromEnvironment());
  }
  return detail::free_mode;
}

}  // namespace cucache
