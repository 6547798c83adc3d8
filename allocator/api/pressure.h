// The callbacks that run when a request does not fit.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cucache/allocator.h"

namespace cucache::detail {

class PressureCallbacks {
 public:
  std::uint64_t Add(PressureCallback callback, PressureStage stage);
  void Remove(std::uint64_t id);

  // Runs callbacks in order until `retry` gives a block. `frees` counts the
  // pool's frees: a callback that makes none kEmptyClaims times running is not
  // asked again, whatever it says.
  void* Relieve(const Pressure& pressure,
                const std::function<std::uint64_t()>& frees,
                const std::function<void*()>& retry);

 private:
  // More than one, as a callback may rightly see room that another thread has
  // just made, and that thread may take it back before the retry.
  static constexpr int kEmptyClaims = 4;

  struct Entry {
    std::uint64_t id;
    PressureStage stage;
    PressureCallback callback;
    bool removed = false;
    std::vector<std::thread::id> runners;
  };

  bool Run(Entry& entry, const Pressure& pressure);

  std::mutex mutex_;  // Never held while a callback runs.
  std::condition_variable returned_;
  std::vector<std::shared_ptr<Entry>> entries_;  // By stage, then by age.
  std::uint64_t last_id_ = 0;
};

}  // namespace cucache::detail
