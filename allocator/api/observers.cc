#include "api/observers.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/messages.h"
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
    driver.AnnounceBlock(pool.heap().With(RegionOf, block), block,
                         bytes + options_.guard_bytes);
  }
  if (!touch_blocks_) return false;
  const CaptureGate::Pass pass(pool.device());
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
  const CaptureGate::Pass pass(pool.device());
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
    recorder_ = std::make_unique<Recorder>(options_);
  }
  has_recorder_.store(true, std::memory_order_release);
  return recorder_.get();
}

void Observers::Meet(Pool& pool) {
  ReportPath();
  Recorder* const trace = recorder();
  if (trace != nullptr && pool.kind() == MemoryKind::kDevice) {
    DeviceInfo info;
    if (devices_.driver()->GetDeviceInfo(pool.device(), &info) ==
        Status::kSuccess) {
      trace->Note({"device", 0, info.total_bytes}, pool.device());
    }
    if (const std::size_t limit = pool.Stats().limit) {
      trace->Note({"limit", 0, limit}, pool.device());
    }
  }
  met_[static_cast<int>(pool.kind())] |= BitOf(pool);
}

void Observers::NoteScope(std::string_view op, const Scope& scope) noexcept {
  if (!has_recorder_) return;
  if (op == "close") recorder_->EndCaptures();
  Note({op, AddressOf(scope.memory.get()), {}, SerialOf(scope.serial)});
}

void Observers::NoteRelease(const GraphMemory& graph) noexcept {
  if (has_recorder_) recorder_->Note({"release", AddressOf(&graph)});
}

void Observers::NoteGraphGone(std::uint64_t capture) noexcept {
  if (has_recorder_) recorder_->Note({"destroy", capture});
}

void Observers::NoteReset(Pool& pool) {
  if (!has_recorder_) return;
  const Recorder::Origin origin(pool.device(), pool.kind(), {},
                                StreamRef::Synchronous());
  for (const Block& block : pool.heap().With(ListBlocks, /*live_only=*/true)) {
    Recorder::Entry(*recorder_, "free", origin).Saw(block.address);
  }
  Note({"trim", 0, 0});
}

std::string Observers::ReportPath() {
  const std::string& report = options_.report;
  if (report.empty() || report == "stderr" || report == "stdout") return report;
  const std::lock_guard lock(mutex_);
  if (report_) return report_path_;
  report_ = std::make_unique<FileClaim>(ExpandPath(report));
  report_path_ = report_->path();
  if (report_->renamed()) {
    Warn("another process has the report's name, so this one reports to " +
         Quote(report_path_));
  }
  // The program may change its folder before it ends.
  std::error_code error;
  const auto absolute = std::filesystem::absolute(report_path_, error);
  if (report_->descriptor() >= 0 && !error) report_path_ = absolute;
  return report_path_;
}

void Observers::Inherit(Observers& other) {
  if (other.options_.report == options_.report) {
    report_ = std::move(other.report_);
    report_path_ = other.report_path_;
  }
  if (!other.has_recorder_) return;
  if (other.options_.trace != options_.trace) return other.Shutdown();
  recorder_ = std::move(other.recorder_);
  has_recorder_ = other.has_recorder_.exchange(false);
  Note({"trim", 0, 0});
  recorder_->NoteOptions(options_);
}

void Observers::Shutdown() noexcept {
  if (has_recorder_) recorder_->Finish();
}

}  // namespace cucache::detail
