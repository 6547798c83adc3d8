#include "report/usage_mirror.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "base/fork.h"
#include "base/messages.h"
#include "cucache/figures.h"
#include "report/claim.h"
#include "report/run_file.h"
#include "report/usage_report.h"

namespace cucache::detail {
namespace {

#define CUCACHE_MEMBER(type, name) type name;
#define CUCACHE_COPY(type, name) to.name = from.name;

// CuAllocatorStats, with nothing on the heap.
struct FlatStats {
  int device;
  MemoryKind kind;
  Source source;
  CUCACHE_FIGURES(CUCACHE_MEMBER)
  std::size_t bucket_count;
  std::array<BucketStats, 40> buckets;
};

template <typename To, typename From>
void CopyFigures(To& to, const From& from) {
  to.device = from.device;
  to.kind = from.kind;
  to.source = from.source;
  CUCACHE_FIGURES(CUCACHE_COPY)
}

#undef CUCACHE_MEMBER
#undef CUCACHE_COPY

// One process's part of the file is whole pages, of any size in use.
constexpr off_t kMirrorSlotBytes = 1 << 17;
struct MirrorSlot {
  pid_t process;
  bool reported;
  std::size_t pool_count;
  std::array<FlatStats, 16 * kMemoryKinds> pools;
};
static_assert(sizeof(MirrorSlot) <= kMirrorSlotBytes);

class OwnMirror {
 public:
  // Runs `change` on this process's slot, if it can have one.
  template <typename Change>
  void Update(Change change) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(tried_, true)) slot_ = TakeSlot();
    if (slot_ != nullptr) change(*slot_);
  }

 private:
  // An append is atomic, so each process gets a slot of its own.
  static MirrorSlot* TakeSlot() {
    const std::string blank(kMirrorSlotBytes, '\0');
    const int file = OpenRunFile(kMirrorVariable);
    if (file < 0) return nullptr;
    void* start = MAP_FAILED;
    if (write(file, blank.data(), blank.size()) == std::ssize(blank)) {
      start = mmap(nullptr, blank.size(), PROT_READ | PROT_WRITE, MAP_SHARED,
                   file, lseek(file, 0, SEEK_CUR) - std::ssize(blank));
    }
    close(file);
    if (start == MAP_FAILED) return nullptr;
    static_cast<MirrorSlot*>(start)->process = getpid();
    return static_cast<MirrorSlot*>(start);
  }

  std::mutex mutex_;
  bool tried_ = false;
  MirrorSlot* slot_ = nullptr;
};

template <typename Change>
void UpdateMirror(Change change) noexcept {
  if (!UsageIsMirrored()) return;
  try {
    OfThisProcess<OwnMirror>().Update(change);
  } catch (const std::exception&) {
    // The host is out of memory, and the next call will try again.
  }
}

// A zombie, which nobody has yet waited for, has no program any more.
bool IsRunning(pid_t process) {
  return access(("/proc/" + std::to_string(process) + "/exe").c_str(), F_OK) ==
         0;
}

std::vector<CuAllocatorStats> PoolsIn(const MirrorSlot& slot) {
  std::vector<CuAllocatorStats> pools(
      std::min(slot.pool_count, slot.pools.size()));
  for (std::size_t i = 0; i < pools.size(); ++i) {
    const FlatStats& flat = slot.pools[i];
    CopyFigures(pools[i], flat);
    pools[i].buckets.assign(
        flat.buckets.begin(),
        flat.buckets.begin() +
            std::min(flat.bucket_count, flat.buckets.size()));
  }
  return pools;
}

}  // namespace

bool UsageIsMirrored() {
  static const bool mirrored = std::getenv(kMirrorVariable) != nullptr;
  return mirrored;
}

void MirrorUsage(
    const std::function<std::vector<CuAllocatorStats>()>& pools) noexcept {
  UpdateMirror([&](MirrorSlot& slot) {
    const std::vector<CuAllocatorStats> now = pools();
    const std::size_t count = std::min(now.size(), slot.pools.size());
    for (std::size_t i = 0; i < count; ++i) {
      FlatStats& flat = slot.pools[i];
      CopyFigures(flat, now[i]);
      flat.bucket_count = std::min(now[i].buckets.size(), flat.buckets.size());
      std::copy_n(now[i].buckets.begin(), flat.bucket_count,
                  flat.buckets.begin());
    }
    slot.pool_count = count;
  });
}

void EndMirror() noexcept {
  UpdateMirror([](MirrorSlot& slot) { slot.reported = true; });
}

void WriteMissingReports(int file, const CuAllocatorOptions& options,
                         const std::vector<UnseenLibrary>& unseen) {
  Usage usage;
  usage.backend = options.backend;
  usage.unseen = unseen;
  std::list<FileClaim> claims;
  const auto write_for = [&](pid_t process) {
    const std::string& name = options.report;
    WriteReport(
        usage,
        name == "stderr" || name == "stdout"
            ? name
            : claims.emplace_back(ExpandPath(name, process), process).path());
  };
  const auto slot = std::make_unique<MirrorSlot>();
  off_t offset = 0;
  for (; pread(file, slot.get(), sizeof(*slot), offset) > 0;
       offset += kMirrorSlotBytes) {
    // One that outlives the command will write its own.
    if (slot->reported || slot->process == 0 || IsRunning(slot->process))
      continue;
    usage.pools = PoolsIn(*slot);
    usage.cut_short = true;
    write_for(slot->process);
  }
  if (offset == 0) write_for(getpid());
}

}  // namespace cucache::detail
