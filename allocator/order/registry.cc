#include "order/registry.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "base/fork.h"

namespace cucache::detail {
namespace {

struct Registered {
  std::mutex mutex;
  std::unordered_set<Timeline*> all;
  // The latest first.
  std::array<Timeline*, Registry::kRecentStreams> recent{};
  std::atomic<const Timeline*> latest{nullptr};  // Spares its calls the mutex.
};

// Null too if it is being destroyed.
std::shared_ptr<Timeline> IfOn(Timeline* timeline, const Driver& driver,
                               int device) {
  return timeline != nullptr && timeline->driver().get() == &driver &&
                 timeline->device() == device
             ? timeline->weak_from_this().lock()
             : nullptr;
}

}  // namespace

void Registry::Add(Timeline& timeline) {
  Registered& known = OfThisProcess<Registered>();
  const std::lock_guard lock(known.mutex);
  known.all.insert(&timeline);
}

void Registry::Remove(Timeline& timeline) {
  Registered& known = OfThisProcess<Registered>();
  const std::lock_guard lock(known.mutex);
  known.all.erase(&timeline);
  std::fill(std::remove(known.recent.begin(), known.recent.end(), &timeline),
            known.recent.end(), nullptr);
  known.latest = known.recent.front();
}

void Registry::NoteUse(Timeline& stream) {
  Registered& known = OfThisProcess<Registered>();
  if (known.latest == &stream) return;
  const std::lock_guard lock(known.mutex);
  known.latest = &stream;
  auto* const first = known.recent.begin();
  auto* const slot = std::find(first, known.recent.end() - 1, &stream);
  *slot = &stream;
  std::rotate(first, slot, slot + 1);
}

std::vector<std::shared_ptr<Timeline>> Registry::On(const Driver& driver,
                                                    int device) {
  std::vector<std::shared_ptr<Timeline>> found;
  Registered& known = OfThisProcess<Registered>();
  const std::lock_guard lock(known.mutex);
  found.reserve(known.all.size());  // No last reference may end under the lock.
  for (Timeline* timeline : known.all) {
    if (auto alive = IfOn(timeline, driver, device)) {
      found.push_back(std::move(alive));
    }
  }
  return found;
}

Registry::Recent Registry::RecentStreamsOn(const Driver& driver, int device) {
  Recent found;
  Registered& known = OfThisProcess<Registered>();
  const std::lock_guard lock(known.mutex);
  for (std::size_t i = 0; i < found.size() && known.recent[i] != nullptr; ++i) {
    found[i] = IfOn(known.recent[i], driver, device);
  }
  return found;
}

}  // namespace cucache::detail
