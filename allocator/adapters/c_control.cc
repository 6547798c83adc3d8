// The C interface's controls and queries: limits, graphs, tags and statistics.
#include <algorithm>
#include <cstring>
#include <memory>
#include <sstream>
#include <utility>

#include "adapters/error_codes.h"
#include "api/state.h"
#include "cucache/allocator.h"
#include "cucache/cucache.h"
#include "cucache/driver.h"

struct cucacheGraphPool {
  cucache::GraphPool pool;
};
struct cucacheGraphScope {
  cucache::GraphScope scope;
};

namespace cucache::detail {
namespace {

// One of a thread's pushed tags, and through `outer` those before it.
struct PushedTag {
  TagScope scope;
  PushedTag* outer;
};
constinit thread_local PushedTag* innermost_tag = nullptr;

cucacheFullStats FullStats(const CuAllocatorStats& found) {
  cucacheFullStats full{};
#define COPY_BASIC(type, name) full.basic.name = found.name;
#define COPY_MORE(type, name) full.name = found.name;
  CUCACHE_BASIC_FIGURES(COPY_BASIC)
  CUCACHE_MORE_FIGURES(COPY_MORE)
#undef COPY_BASIC
#undef COPY_MORE
  return full;
}

// Programs size their next request by cudaMemGetInfo. The driver's figure
// leaves out the cache, and adding all of that would promise gaps between live
// blocks as one piece. So this is the largest request that would be served.
std::size_t BytesAvailable(CuMemoryAllocator& pool,
                           const CuAllocatorStats& stats,
                           std::size_t driver_free) {
  std::size_t fits = driver_free;
  if (stats.limit != 0) {
    fits =
        std::min(fits, stats.limit - std::min(stats.limit, stats.held_bytes));
  }
  if (stats.held_bytes == 0) return fits;
  return std::max(fits, AllocatorState::Of(pool).Available(
                            stats.device, MemoryKind::kDevice, 0));
}

}  // namespace
}  // namespace cucache::detail

namespace detail = cucache::detail;
using cucache::DefaultAllocator;
using cucache::MemoryKind;
using cucache::Status;
using detail::Fail;
using detail::Guarded;

cucacheError_t cucacheTrim(size_t floor, size_t* released) {
  return Guarded([&] {
    const size_t bytes = cucache::Trim(floor);
    if (released != nullptr) *released = bytes;
  });
}

cucacheError_t cucacheBeforeDeviceReset(int device) {
  return Guarded([&] { cucache::BeforeDeviceReset(device); });
}

cucacheError_t cucacheSetLimit(size_t bytes, int device) {
  return Guarded([&] { cucache::SetLimit(bytes, device); });
}

cucacheError_t cucacheResetPeakStats(int device) {
  return Guarded([&] { cucache::ResetPeakStats(device); });
}

cucacheError_t cucacheForgetStream(cucacheStream_t stream) {
  return Guarded([&] { cucache::ForgetStream(stream); });
}

cucacheError_t cucacheDeviceSynchronize() {
  return Guarded([] {
    cucache::Driver& driver = *DefaultAllocator().driver();
    int device = 0;
    Status status = driver.CurrentDevice(&device);
    driver.Check(status, "find the current device");
    DefaultAllocator().ObserveDeviceWait([&] {
      status = driver.SynchronizeDevice(device);
      return status == Status::kSuccess;
    });
    driver.Check(status, "wait for the device");
  });
}

cucacheError_t cucacheGraphPoolCreate(cucacheGraphPool_t* pool) {
  return detail::Allocating(pool, [] {
    return new cucacheGraphPool{cucache::GraphPool(DefaultAllocator())};
  });
}

void cucacheGraphPoolDestroy(cucacheGraphPool_t pool) { delete pool; }

cucacheError_t cucacheGraphScopeOpen(cucacheGraphScope_t* scope,
                                     cucacheGraphPool_t pool) {
  return detail::Allocating(scope, [&] {
    return new cucacheGraphScope{pool != nullptr
                                     ? cucache::GraphScope(pool->pool)
                                     : cucache::GraphScope()};
  });
}

void cucacheGraphScopeClose(cucacheGraphScope_t scope) {
  if (scope != nullptr) scope->scope.Close();
}

void cucacheGraphScopeRelease(cucacheGraphScope_t scope) {
  if (scope != nullptr) scope->scope.Release();
  delete scope;
}

cucacheError_t cucacheMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return Guarded([&] {
    cucache::CuMemoryAllocator& pool = DefaultAllocator();
    cucache::Driver& driver = *pool.driver();
    const int device = pool.DeviceOf();
    size_t driver_free = 0;
    size_t total = 0;
    driver.Check(driver.MemoryInfo(device, &driver_free, &total),
                 "query the device's memory");
    const cucache::CuAllocatorStats stats = pool.GetStats(device);
    if (free_bytes != nullptr) {
      *free_bytes = detail::BytesAvailable(pool, stats, driver_free);
    }
    if (total_bytes != nullptr) {
      *total_bytes = stats.limit != 0 ? std::min(total, stats.limit) : total;
    }
  });
}

cucacheError_t cucachePushTag(const char* name) {
  if (name == nullptr) return Fail(Status::kInvalidValue, "the tag is null");
  return Guarded([&] {
    detail::innermost_tag =
        new detail::PushedTag{cucache::TagScope(name), detail::innermost_tag};
  });
}

cucacheError_t cucachePopTag() {
  if (detail::innermost_tag == nullptr) {
    return Fail(Status::kInvalidValue, "this thread has pushed no tag");
  }
  delete std::exchange(detail::innermost_tag, detail::innermost_tag->outer);
  return detail::Code(Status::kSuccess);
}

cucacheError_t cucacheGetStats(cucacheStats* stats, int device,
                               cucacheMemoryKind kind) {
  if (stats == nullptr) return Fail(Status::kInvalidValue, "a null result");
  cucacheFullStats full{};
  const cucacheError_t error =
      cucacheGetFullStats(&full, sizeof(full), device, kind);
  if (error == 0) *stats = full.basic;
  return error;
}

cucacheError_t cucacheGetFullStats(cucacheFullStats* stats, size_t size,
                                   int device, cucacheMemoryKind kind) {
  if (stats == nullptr || kind > cucacheMemoryManaged) {
    return Fail(Status::kInvalidValue, "a null result, or an unknown kind");
  }
  if (size < sizeof(cucacheStats)) {
    return Fail(Status::kInvalidValue,
                "the size must be sizeof(cucacheFullStats)");
  }
  return Guarded([&] {
    const cucacheFullStats full = detail::FullStats(
        cucache::GetStats(device, static_cast<MemoryKind>(kind)));
    std::memset(stats, 0, size);
    std::memcpy(stats, &full, std::min(size, sizeof(full)));
  });
}

cucacheError_t cucachePrintMemoryUsage(FILE* out, cucacheReportFormat format) {
  return Guarded([&] {
    std::ostringstream report;
    DefaultAllocator().PrintMemoryUsage(
        report, format == cucacheReportJson ? cucache::ReportFormat::kJson
                                            : cucache::ReportFormat::kText);
    if (out == nullptr) out = stderr;
    if (fputs(report.str().c_str(), out) < 0 || fflush(out) != 0) {
      throw cucache::Error("cannot write the report");
    }
  });
}
