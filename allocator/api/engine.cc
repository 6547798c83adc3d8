#include "api/engine.h"

#include <pthread.h>

#include <algorithm>
#include <unordered_set>

#include "api/debug.h"
#include "base/messages.h"
#include "base/tags.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

// A key that no thread or Stream has.
constexpr std::uint64_t kShut = ~std::uint64_t{0};

struct Engines {
  std::mutex mutex;
  std::unordered_set<Engine*> all;
};

Engines& TheEngines() {
  static auto* const engines = new Engines;
  return *engines;
}

BlockInfo Describe(const Pool& pool, const Block& block) {
  using State = BlockInfo::State;
  BlockInfo info{reinterpret_cast<void*>(block.address),
                 block.live() ? block.used : block.size,
                 pool.device(),
                 pool.kind(),
                 block.live()                    ? State::kLive
                 : block.state == Block::kCached ? State::kCached
                 : block.state == Block::kFree   ? State::kFree
                                                 : State::kPending,
                 {}};
  if (block.live() && block.tag != 0) info.tag = TagName(block.tag);
  return info;
}

}  // namespace

void Engine::InstallForkHandlers() {
  // The process's own locks are taken, so that the child can make new
  // allocators. Those that were in use are never touched again.
  constexpr auto kLock = [] {
    TheEngines().mutex.lock();
    Timeline::RegistryMutex().lock();
    TagMutex().lock();
  };
  static constexpr auto kUnlock = [] {
    TagMutex().unlock();
    Timeline::RegistryMutex().unlock();
    TheEngines().mutex.unlock();
  };
  pthread_atfork(kLock, kUnlock, [] {
    CaptureGate::ResetAfterFork();
    for (Engine* engine : TheEngines().all) {
      if (!engine->devices_.started() && !engine->any_scope_) continue;
      engine->forked_ = true;
      engine->key_ = kShut;
    }
    kUnlock();
  });
}

void Engine::ThrowForked() {
  throw DriverError(
      Status::kNotInitialized,
      "cannot use the allocator in a child made by fork after its "
      "first use, as CUDA does not work there; fork earlier, or "
      "exec");
}

Engine::Engine(const CuAllocatorOptions& options)
    : key_(NewId(Role::kIdle)),
      id_(key_),
      options_(options),
      observed_(options.nvtx || !options.cache_memory ||
                TouchesBlocks(options)),
      pressure_(std::make_unique<PressureCallbacks>()) {
  options_.Check();
  static std::once_flag once;
  std::call_once(once, InstallForkHandlers);
  const std::lock_guard lock(TheEngines().mutex);
  TheEngines().all.insert(this);
}

Engine::~Engine() {
  const std::lock_guard lock(TheEngines().mutex);
  TheEngines().all.erase(this);
}

void Engine::Retire(std::unique_ptr<Engine> engine) noexcept {
  if (engine == nullptr) return;
  Engine* retiring = engine.release();
  if (retiring->forked_) return;  // TheEngines() keeps it.
  CaptureGate::WhenOpen([retiring] {
    retiring->ReleaseEverything();
    delete retiring;
  });
}

Status Engine::WaitForDevices() {
  for (const auto& device : devices_.InUse()) {
    const Status status = device->Wait(device->now());
    if (status != Status::kSuccess) return status;
  }
  return Status::kSuccess;
}

void Engine::ReleaseEverything() {
  if (devices_.FindPool([](Pool& pool) { return !pool.empty(); }) == nullptr) {
    return;
  }
  // Nothing tells which devices are using the live blocks. There will be no
  // other chance, so a failure gets one more try.
  Status status = WaitForDevices();
  if (status != Status::kSuccess) status = WaitForDevices();
  if (status == Status::kSuccess) {
    devices_.ForEachPool([](Pool& pool) { pool.Reset(); });
  } else if (status == Status::kCaptureUnsupported) {
    Warn(
        "an allocator was destroyed during a graph capture with no GraphScope "
        "open; its memory stays allocated");
  }
}

StreamRef Engine::Effective(StreamRef stream) const {
  return options_.wait_on_free && stream.form() == StreamRef::Form::kNone
             ? StreamRef::Synchronous()
             : stream;
}

Recorder* Engine::OpenRecorder() {
  // At first use, so that %p is right in a process that forks before it.
  const std::lock_guard lock(mutex_);
  if (!recorder_) recorder_ = std::make_unique<Recorder>(options_.trace);
  has_recorder_.store(true, std::memory_order_release);
  return recorder_.get();
}

void Engine::CheckUnused() {
  bool used = any_scope_;
  devices().ForEachPool([&](Pool& pool) {
    const CuAllocatorStats stats = pool.Stats();
    used |= stats.live_blocks > 0 || stats.graph_bytes > 0;
  });
  if (used) {
    throw InvalidArgument(
        "cannot change the allocator's options while it has live blocks or a "
        "GraphScope; set them before the first allocation");
  }
}

void Engine::Inherit(Engine& other) {
  pressure_.swap(other.pressure_);
  if (other.options_.trace == options_.trace) {
    recorder_ = std::move(other.recorder_);
    has_recorder_ = other.has_recorder_.exchange(false);
  }
}

void Engine::Shutdown() noexcept {
  if (forked_) return;
  if (has_recorder_) recorder_->StopBatching();
  try {
    if (!options_.report.empty()) WriteReport(GetUsage(), options_.report);
  } catch (const std::exception& error) {
    Warn(std::string("cannot write the report: ") + error.what());
  }
}

std::shared_ptr<GraphMemory> Engine::OpenScope() {
  // Late events are about to be suspended, and memory that none covers would be
  // of no use to the capture.
  devices().ForEachPool([](Pool& pool) { pool.supplier().SettleLateEvents(); });
  auto scope = std::make_shared<GraphMemory>(ThisThread().id);
  {
    const std::lock_guard lock(mutex_);
    scopes_.push_back(scope);
    any_scope_ = true;
    key_ = kShut;
  }
  CaptureGate::Shut();
  return scope;
}

void Engine::CloseScope(const GraphMemory& scope) {
  if (forked_) return;
  {
    const std::lock_guard lock(mutex_);
    const auto is_it = [&](const auto& open) { return open.get() == &scope; };
    if (std::erase_if(scopes_, is_it) == 0) return;
    any_scope_ = !scopes_.empty();
    if (scopes_.empty()) key_ = id_;
  }
  CaptureGate::Reopen();
}

void Engine::ReleaseScope(GraphMemory& scope) {
  if (forked_) return;
  scope.devices = devices_.InUse();
  scope.released = true;
  devices_.ForEachPool([](Pool& pool) { pool.Unpark(); });
}

Graphs Engine::ScopesFor(bool capturing) {
  if (!any_scope_) return {};
  const std::lock_guard lock(mutex_);
  // Which scope a capture belongs to is not known, so it belongs to all.
  if (capturing) return scopes_;
  Graphs own;
  std::copy_if(
      scopes_.begin(), scopes_.end(), std::back_inserter(own),
      [](const auto& scope) { return scope->thread == ThisThread().id; });
  return own;
}

void Engine::KeepForGraphs(bool capturing, Graphs* graphs) {
  const Graphs scopes = ScopesFor(capturing);
  graphs->insert(graphs->end(), scopes.begin(), scopes.end());
  if (!capturing || !scopes.empty()) return;
  const std::lock_guard lock(mutex_);
  if (unscoped_ == nullptr) {
    unscoped_ = std::make_shared<GraphMemory>(0);
    Warn(
        "a block was used in a graph capture with no GraphScope open; such "
        "blocks are never reused, as the graph may be launched at any time");
  }
  graphs->push_back(unscoped_);
}

std::size_t Engine::Trim(std::size_t floor) {
  std::size_t bytes = 0;
  if (forked_) return bytes;
  devices_.ForEachPool(
      [&](Pool& pool) { bytes += pool.supplier().Trim(floor); });
  return bytes;
}

void Engine::BeforeDeviceReset(int device) {
  device = devices().Choose(device);
  Driver& driver = *devices_.driver();
  // Its blocks may be in use on other devices, and theirs on it.
  driver.Check(WaitForDevices(), "wait for the devices before a reset");
  devices_.ForEachPool([&](Pool& pool) {
    if (pool.device() != device) return;
    driver.Check(pool.Reset(), "release the device's memory before its reset");
  });
  Timeline::AbandonAll(driver, device);
}

bool Engine::CanAllocate(std::size_t bytes, int device, MemoryKind kind) {
  device = devices().Choose(device);
  if (bytes == 0 || bytes >= kMaxRequest) return bytes == 0;
  Need need;
  need.size = RoundUp(bytes + options_.guard_bytes, kMinAlignment);
  return devices_.PoolOf(device, kind).supplier().CouldSupply(need);
}

CuAllocatorStats Engine::Stats(int device, MemoryKind kind) {
  CuAllocatorStats stats;
  stats.device = std::max(device, 0);
  stats.kind = kind;
  stats.source = options_.source;
  stats.memory_factor = options_.memory_factor;
  stats.limit = LimitOf(options_, kind);
  if (forked_ || !devices_.started()) return stats;
  stats.device = devices_.Choose(device);
  const Pool* pool = devices_.FindPool([&](const Pool& candidate) {
    return candidate.device() == stats.device && candidate.kind() == kind;
  });
  return pool != nullptr ? pool->Stats() : stats;
}

std::vector<CuAllocatorStats> Engine::AllStats() {
  std::vector<CuAllocatorStats> all;
  if (forked_) return all;
  devices_.ForEachPool([&](Pool& pool) { all.push_back(pool.Stats()); });
  return all;
}

std::vector<BlockInfo> Engine::Blocks(bool live_only) {
  std::vector<BlockInfo> all;
  if (forked_) return all;
  devices_.ForEachPool([&](Pool& pool) {
    for (const Block& block : pool.Blocks(live_only)) {
      all.push_back(Describe(pool, block));
    }
  });
  return all;
}

std::optional<BlockInfo> Engine::FindBlock(const void* pointer) {
  if (forked_) return std::nullopt;
  Tenancy tenancy;
  const Pool* pool = devices_.FindPool(
      [&](Pool& candidate) { return candidate.Inspect(pointer, &tenancy); });
  if (pool == nullptr) return std::nullopt;
  return BlockInfo{const_cast<void*>(pointer),
                   tenancy.used,
                   pool->device(),
                   pool->kind(),
                   BlockInfo::State::kLive,
                   TagName(tenancy.tag)};
}

bool Engine::Owns(const void* pointer) {
  return !forked_ && devices_.FindPool([&](Pool& pool) {
    return pool.RegionOf(pointer) != nullptr;
  }) != nullptr;
}

Usage Engine::GetUsage() {
  Usage usage{options_.backend, AllStats(), Blocks(true)};
  if (!usage.pools.empty()) usage.backend = devices_.driver()->backend();
  return usage;
}

}  // namespace cucache::detail
