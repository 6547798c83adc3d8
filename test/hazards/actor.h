// A thread of the random program, as far as CUDA sees it: its streams, and the
// work and events that it queues on them.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>

#include "test/hazards/workload.h"

namespace hazards {

// One of the program's own calls, of which the first try may be made to fail.
template <typename Attempt>
void Must(const char* what, Attempt attempt) {
  if (attempt() == cucache::Status::kSuccess) return;
  if (attempt() != cucache::Status::kSuccess) {
    throw std::logic_error(std::string("the program cannot ") + what);
  }
}

// A stream, and the way in which the program names it to the allocator.
struct Party {
  int device = 0;
  cucache::StreamHandle handle = nullptr;
  cucache::StreamRef ref;
  std::shared_ptr<void> owner;  // Null for a default stream.

  bool raw() const {
    return owner && ref.form() == cucache::StreamRef::Form::kRaw;
  }
};

using Event = std::shared_ptr<CUevent_st>;

// What all threads share.
struct Stage {
  const Workload& workload;
  cucache::Simulator& sim;
  const Allocators& allocators;
  std::mutex mutex{};             // Guards the rest.
  std::optional<Party> common{};  // A Stream that all threads use.
  std::set<cucache::StreamHandle> raw_handles{};  // Dead ones too.
  Outcome outcome{};
};

class Actor {
 public:
  Actor(Stage& stage, std::uint64_t seed) : stage_(stage), random_(seed) {}

  std::size_t Below(std::size_t n) { return random_() % n; }
  int AnyDevice();
  std::size_t AnySize();
  cucache::CuMemoryAllocator& AnyAllocator();
  const Allocators& allocators() const { return stage_.allocators; }

  Party NewStream(bool raw);
  Party OwnStream();
  Party AnyParty();
  // It dies once no block needs it.
  void DropStream() { streams_.at(Below(streams_.size())).reset(); }

  void SetDevice(int device);
  // Makes current any device with which `user` may be named.
  cucache::StreamRef Name(const Party& user);
  void Launch(const Party& user, cucache::Simulator::Use use);
  Event Record(const Party& user);
  void Follow(const Party& user, const Event& event);
  void WaitForDevice(int device);

  void Count(int Outcome::*counter);
  // Runs `body`, and notes in the outcome what it throws.
  void Guarded(const std::function<void()>& body);

 private:
  Stage& stage_;
  std::mt19937_64 random_;
  std::array<std::optional<Party>, 4> streams_;
};

// Free must not throw, whatever the driver does.
void MustFree(cucache::CuMemoryAllocator& allocator, void* pointer,
              cucache::StreamRef stream);

}  // namespace hazards
