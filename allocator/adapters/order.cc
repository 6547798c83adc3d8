#include "adapters/order.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/messages.h"
#include "base/switch.h"
#include "order/peers.h"

namespace cucache {
namespace {

using detail::free_setting;
using detail::FreeSetting;
using detail::OrderOf;

FreeSetting SettingOfAsyncFree(bool on) {
  return on ? FreeSetting::kAsync : FreeSetting::kUnchosen;
}

FreeSetting SettingFromEnvironment() {
  const char* variable = nullptr;
  const char* text = nullptr;
  const auto is_set = [&](const char* name) {
    text = std::getenv(variable = name);
    return text != nullptr && *text != '\0';
  };
  try {
    if (is_set("CUCACHE_FREE_MODE")) {
      return static_cast<FreeSetting>(ParseFreeMode(text));
    }
    return SettingOfAsyncFree(is_set("CUCACHE_ASYNC_FREE") &&
                              detail::ParseSwitch(text));
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(std::string(variable) + ": " + error.what());
  }
}

// Never kUnread. A setter that runs meanwhile wins over the environment.
FreeSetting ReadFreeSetting() {
  if (FreeSetting unread = free_setting; unread == FreeSetting::kUnread) {
    free_setting.compare_exchange_strong(unread, SettingFromEnvironment());
  }
  return free_setting;
}

bool KaldiKeepsItsOrder(FreeSetting setting) {
  return setting == FreeSetting::kAsync || setting == FreeSetting::kUnchosen;
}

[[gnu::noinline]] StreamRef KaldiOrder() {
  const FreeSetting setting = ReadFreeSetting();
  return KaldiKeepsItsOrder(setting) ? StreamRef() : OrderOf(setting);
}

}  // namespace

const char* Name(FreeMode mode) {
  return mode == FreeMode::kAsync      ? "async"
         : mode == FreeMode::kDeferred ? "deferred"
                                       : "wait";
}

FreeMode ParseFreeMode(std::string_view text) {
  for (const FreeMode mode :
       {FreeMode::kWait, FreeMode::kDeferred, FreeMode::kAsync}) {
    if (detail::Word(text) == Name(mode)) return mode;
  }
  throw InvalidArgument(detail::Quote(text) +
                        " is not one of wait, deferred, async");
}

void SetFreeMode(FreeMode mode) {
  if (mode < FreeMode::kWait || mode > FreeMode::kAsync) {
    throw InvalidArgument(std::to_string(static_cast<int>(mode)) +
                          " is not a free mode");
  }
  free_setting = static_cast<FreeSetting>(mode);
}

FreeMode GetFreeMode() {
  const FreeSetting setting = ReadFreeSetting();
  return setting == FreeSetting::kUnchosen ? FreeMode::kWait
                                           : static_cast<FreeMode>(setting);
}

void SetAsyncFree(bool on) { free_setting = SettingOfAsyncFree(on); }

StreamRef DropInOrder() { return OrderOf(ReadFreeSetting()); }

void NotePeerAccess(int device, int peer) {
  if (device < 0 || peer < 0) {
    throw InvalidArgument("there is no device " +
                          std::to_string(std::min(device, peer)));
  }
  if (device != peer) detail::Peers::Add(device, peer);
}

namespace detail {

constinit std::atomic<FreeSetting> free_setting = FreeSetting::kUnread;

[[gnu::noinline]] void* MallocInDropInOrder(std::size_t bytes) {
  return Malloc(bytes, DropInOrder());
}

void* DropInMalloc(std::size_t bytes) { return MallocLikeCuda(bytes); }

void DropInFree(void* pointer) noexcept {
  FreeNoThrow(pointer, OrderOf(CurrentFreeSetting()));
}

void* DropInKaldiMalloc(std::size_t bytes) {
  if (KaldiKeepsItsOrder(CurrentFreeSetting())) return Malloc(bytes);
  return Malloc(bytes, KaldiOrder());
}

void* DropInKaldiMallocPitch(std::size_t row_bytes, std::size_t rows,
                             std::size_t* pitch) {
  if (KaldiKeepsItsOrder(CurrentFreeSetting())) {
    return MallocPitch(row_bytes, rows, pitch);
  }
  return MallocPitch(row_bytes, rows, pitch, KaldiOrder());
}

void DropInKaldiFree(void* pointer) {
  if (KaldiKeepsItsOrder(CurrentFreeSetting())) return Free(pointer);
  Free(pointer, KaldiOrder());
}

}  // namespace detail
}  // namespace cucache
