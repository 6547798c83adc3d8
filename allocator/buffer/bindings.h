// Which device and streams a Context has given to each thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "base/fork.h"
#include "cucache/stream.h"

namespace cucache::detail {

// A thread's entry ends with the thread or with this, whichever goes first.
class Bindings : public std::enable_shared_from_this<Bindings> {
 public:
  // Used by its own thread alone.
  struct Binding {
    int device = -1;
    std::map<int, Stream> streams;  // By device: they outlast a change of it.
  };

  Binding& OfThisThread();
  // Counts up from 0.
  std::size_t NextTurn();

 private:
  class Farewell;

  ForkAwareMutex mutex_;
  std::map<std::uint64_t, Binding> threads_;
  std::size_t turns_ = 0;
};

}  // namespace cucache::detail
