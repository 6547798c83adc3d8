#include "buffer/bindings.h"

#include <vector>

#include "buffer/thread_serial.h"

namespace cucache::detail {

// Removes a thread's entries as it exits.
class Bindings::Farewell {
 public:
  // Later destructors may still bind. Their entries end with the Context.
  static void Add(std::weak_ptr<Bindings> bindings) {
    if (said_) return;
    static thread_local Farewell farewell;
    std::erase_if(farewell.all_, [](const auto& b) { return b.expired(); });
    farewell.all_.push_back(std::move(bindings));
  }

  ~Farewell() {
    said_ = true;
    for (const std::weak_ptr<Bindings>& entry : all_) {
      const auto bindings = entry.lock();
      if (bindings == nullptr || bindings->mutex_.orphaned()) continue;
      const auto lock = bindings->mutex_.Take();
      bindings->threads_.erase(ThreadSerial());
    }
  }

 private:
  static inline thread_local bool said_ = false;
  std::vector<std::weak_ptr<Bindings>> all_;
};

Bindings::Binding& Bindings::OfThisThread() {
  const auto lock = mutex_.Take();
  const auto [entry, is_new] = threads_.try_emplace(ThreadSerial());
  if (is_new) Farewell::Add(weak_from_this());
  return entry->second;
}

std::size_t Bindings::NextTurn() {
  const auto lock = mutex_.Take();
  return turns_++;
}

}  // namespace cucache::detail
