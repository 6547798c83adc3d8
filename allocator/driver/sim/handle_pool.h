#pragma once

#include <deque>
#include <unordered_set>
#include <vector>

namespace cucache::detail::sim {

// Objects whose addresses serve as handles. The last one destroyed is the next
// one issued, and a dead or foreign handle can be told without following it.
// T has a flag named `live`.
template <typename T>
class HandlePool {
 public:
  T& Create() {
    if (dead_.empty()) {
      // So that Destroy, which destructors call, needs no memory.
      if (dead_.capacity() <= objects_.size())
        dead_.reserve(2 * objects_.size() + 1);
      dead_.push_back(&objects_.emplace_back());
      known_.insert(dead_.back());
    }
    T& object = *dead_.back();
    dead_.pop_back();
    object.live = true;
    return object;
  }

  void Destroy(T& object) {
    object = T();
    dead_.push_back(&object);
  }

  // Destroys the newest first, so that handles come back in their old order.
  template <typename Predicate>
  void DestroyIf(Predicate doomed) {
    for (auto it = objects_.rbegin(); it != objects_.rend(); ++it) {
      if (it->live && doomed(*it)) Destroy(*it);
    }
  }

  // Null unless `handle` is live.
  T* Find(void* handle) const {
    T* object = static_cast<T*>(handle);
    return known_.contains(handle) && object->live ? object : nullptr;
  }

  std::size_t live() const { return objects_.size() - dead_.size(); }

 private:
  std::deque<T> objects_;
  std::vector<T*> dead_;
  std::unordered_set<void*> known_;
};

}  // namespace cucache::detail::sim
