#include "api/observers.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

constexpr unsigned char kGuardByte = 0xA5;

bool MayUseLegacyStream(const CaptureGate::Pass& pass, Driver& driver,
                        const Pool& pool) {
  return pass && CheckNotCapturing(driver, pool.device(), LegacyStream()) ==
                     Status::kSuccess;
}

// The work is queued and its memory is about to change hands, so a wait that
// fails is tried again.
Status Finish(Driver& driver, const Pool& pool) {
  const Status status = driver.SynchronizeStream(pool.device(), LegacyStream());
  if (status == Status::kSuccess) return status;
  return driver.SynchronizeDevice(pool.device());
}

// Managed memory goes through the device too: on some systems the host must not
// touch it while any kernel runs.
Status Fill(Driver& driver, const Pool& pool, void* to, int value,
            std::size_t bytes) {
  if (value < 0 || bytes == 0) return Status::kSuccess;
  if (pool.kind() == MemoryKind::kPinned) {
    std::memset(to, value, bytes);
    return Status::kSuccess;
  }
  const Status status =
      driver.Fill(pool.device(), to, static_cast<unsigned char>(value), bytes,
                  LegacyStream());
  if (status != Status::kSuccess) return status;
  return Finish(driver, pool);
}

}  // namespace

bool Observers::Allocated(Pool& pool, void* block, std::size_t bytes) {
  Driver& driver = *devices_.driver();
  if (options_.nvtx) {
    driver.AnnounceBlock(pool.heap().RegionOf(block), block,
                         bytes + options_.guard_bytes);
  }
  if (!touch_blocks_) return false;
  const CaptureGate::Pass pass;
  if (!MayUseLegacyStream(pass, driver, pool)) return false;
  driver.Check(Fill(driver, pool, block, options_.fill_on_allocate, bytes),
               "fill a new block");
  driver.Check(Fill(driver, pool, static_cast<char*>(block) + bytes, kGuardByte,
                    options_.guard_bytes),
               "write a block's guard bytes");
  return true;
}

std::optional<std::size_t> Observers::Check(const Pool& pool, void* block,
                                            std::size_t bytes) {
  Driver& driver = *devices_.driver();
  const CaptureGate::Pass pass;
  if (!MayUseLegacyStream(pass, driver, pool)) return std::nullopt;
  std::optional<std::size_t> damage;
  if (options_.guard_bytes != 0) {
    std::vector<unsigned char> guard(options_.guard_bytes);
    if (driver.Copy(pool.device(), guard.data(),
                    static_cast<char*>(block) + bytes, guard.size(),
                    LegacyStream()) == Status::kSuccess &&
        Finish(driver, pool) == Status::kSuccess) {
      const auto bad = std::find_if(guard.begin(), guard.end(), [](int byte) {
        return byte != kGuardByte;
      });
      if (bad != guard.end()) damage = bad - guard.begin();
    }
  }
  Fill(driver, pool, block, options_.fill_on_free, bytes);
  return damage;
}

void Observers::Freeing(void* block) {
  if (options_.nvtx) devices_.driver()->RetractBlock(block);
}

Recorder* Observers::OpenRecorder() {
  // At first use, so that %p is right in a process that forks before it.
  const std::lock_guard lock(mutex_);
  if (!recorder_) {
    recorder_ = std::make_unique<Recorder>(options_.trace, options_.stacks);
  }
  has_recorder_.store(true, std::memory_order_release);
  return recorder_.get();
}

void Observers::Inherit(Observers& other) {
  if (other.options_.trace != options_.trace) return;
  recorder_ = std::move(other.recorder_);
  has_recorder_ = other.has_recorder_.exchange(false);
}

void Observers::Shutdown() noexcept {
  if (has_recorder_) recorder_->StopBatching();
}

}  // namespace cucache::detail
