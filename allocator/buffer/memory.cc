#include "buffer/memory.h"

#include <cstdint>
#include <cstdio>
#include <map>
#include <mutex>
#include <new>
#include <string>

#include "api/free_mode.h"
#include "base/fork.h"
#include "cucache/buffer.h"

namespace cucache {
namespace detail {
namespace {

constexpr std::align_val_t kHostAlignment{kMinAlignment};

struct TrafficTotals {
  std::mutex mutex;
  std::map<std::pair<int, MemoryKind>, Traffic> pools;
};

void Count(const Place& place, std::uint64_t Traffic::*sum, std::size_t bytes) {
  if (place.memory == nullptr || !place.counted) return;
  const std::optional<MemoryKind> kind = place.memory->kind();
  if (!kind) return;
  try {
    auto& totals = OfThisProcess<TrafficTotals>();
    const std::lock_guard lock(totals.mutex);
    totals.pools[{place.memory->link().device(), *kind}].*sum += bytes;
  } catch (const std::bad_alloc&) {  // The copy has been made all the same.
  }
}

// The work may point into memory that the caller is about to reuse, so one
// failed wait is not the end of it.
Status Drain(const Queue& queue) {
  Driver& driver = queue.link->driver();
  const int device = queue.link->device();
  return driver.SynchronizeStream(device, queue.handle) == Status::kSuccess
             ? Status::kSuccess
             : driver.SynchronizeDevice(device);
}

// Between devices that cannot be peers, a plain copy does not reach the other's
// mapped memory.
Status Transfer(const Queue& queue, const Place& to, const Place& from,
                std::size_t bytes) {
  Driver& driver = queue.link->driver();
  const int device = queue.link->device();
  void* const target = const_cast<void*>(to.address);
  const auto far = [&](const Place& end) {
    return end.device() != -1 && end.device() != device;
  };
  if (far(to) || far(from)) {
    if (to.device() != -1 && from.device() != -1) {
      return driver.CopyPeer(device, target, to.device(), from.address,
                             from.device(), bytes, queue.handle);
    }
    DeviceLink& owner = (far(to) ? to : from).memory->link();
    if (owner.allocator().options().source == Source::kMapped) {
      const Queue proxy{owner.shared_from_this(), owner.Proxy().handle()};
      Status status = proxy.Follow(queue);
      if (status == Status::kSuccess) status = Transfer(proxy, to, from, bytes);
      return status == Status::kSuccess ? queue.Follow(proxy) : status;
    }
  }
  return driver.Copy(device, target, from.address, bytes, queue.handle);
}

template <typename Enqueue>
void Submit(const Queue& queue, const Place& to, const Place& from,
            std::size_t bytes, const char* action, Enqueue enqueue) {
  if (bytes == 0) return;
  Driver& driver = queue.link->driver();
  UseLog::Seen seen = 0;
  if (from.memory != nullptr) from.memory->log().Order(queue, false);
  if (to.memory != nullptr) seen = to.memory->log().Order(queue, true);
  driver.Check(enqueue(driver, queue.link->device()), action);

  const Status status = queue.blocking ? Drain(queue) : Status::kSuccess;
  if (!queue.blocking || status != Status::kSuccess) {
    if (from.memory != nullptr) from.memory->log().Record(queue, false, 0);
    if (to.memory != nullptr) to.memory->log().Record(queue, true, seen);
  }
  driver.Check(status, action);
  Count(from, &Traffic::bytes_read, bytes);
  Count(to, &Traffic::bytes_written, bytes);
}

}  // namespace

Memory::Memory(std::shared_ptr<DeviceLink> link, std::size_t bytes,
               MemoryKind kind, StreamRef stream, Uses uses)
    : link_(std::move(link)),
      kind_(kind),
      uses_(uses),
      streamless_(NamesNoStream(stream)) {
  // Device memory comes in stream order: its last owner's work may still be
  // queued on `stream`, and counts as the first write.
  std::optional<Queue> queue;
  if (kind == MemoryKind::kDevice && bytes > 0 && !stream.any_stream()) {
    queue = link_
                ->ResolveUnlessCapturing(
                    IsDefaultStream(stream.handle()) ? StreamRef() : stream)
                .value_or(Queue{link_, nullptr, 0, true});
  }
  data_ = static_cast<char*>(link_->allocator().Allocate(
      {bytes, 1, 0, kind, link_->device(), stream}));
  if (queue) log_.Record(*queue, true, 0);
}

Memory::Memory(std::shared_ptr<DeviceLink> link, std::size_t bytes)
    : link_(std::move(link)), uses_(Uses::kAllLogged) {
  if (bytes == 0) return;
  if (bytes > PTRDIFF_MAX) {
    throw SizeOverflow("cannot allocate " + std::to_string(bytes) +
                       " bytes on the host (was it a negative number?)");
  }
  data_ = static_cast<char*>(operator new(bytes, kHostAlignment, std::nothrow));
  if (data_ == nullptr) {
    throw OutOfMemory("cannot allocate " + FormatBytes(bytes) +
                      " of pageable host memory");
  }
}

Memory::~Memory() {
  if (data_ == nullptr || GiveBack()) return;
  std::fprintf(stderr,
               "cucache: the buffer at %p is not freed, as the work that uses "
               "it cannot be waited for\n",
               static_cast<void*>(data_));
}

// It is spelt out, since a Free with no stream is refused during a capture.
StreamRef Memory::FreeOrder() const {
  return streamless_ && !link_->allocator().options().wait_on_free
             ? OrderOf(KnownFreeMode(), StreamRef::Deferred())
             : StreamRef::ThreadDefault();
}

bool Memory::GiveBack() noexcept {
  if (!kind_) {
    if (!log_.Outlast()) return false;
    operator delete(data_, kHostAlignment);
    return true;
  }
  CuMemoryAllocator& allocator = link_->allocator();
  // FreeOrder() covers that stream.
  if (uses_ == Uses::kSomeUnlogged) log_.ForgetLegacyStream(*link_);
  log_.Close();
  // The allocator does the waiting: for the reaper, and for the whole device if
  // the reaper could not take a use over. Only other devices' are left to us.
  StreamRef last;
  try {
    if (!log_.Poll() || uses_ == Uses::kAllLogged) {
      const Stream& reaper = link_->Reaper();
      last = reaper;
      log_.HandOver(*link_, reaper);
    }
  } catch (const std::exception&) {  // The uses stay in the log.
  }
  if (!log_.Outlast(link_->device())) return false;
  try {
    if (!log_.empty()) allocator.RecordStream(data_, StreamRef::Synchronous());
    if (uses_ == Uses::kSomeUnlogged && last != StreamRef()) {
      allocator.RecordStream(data_, last);
      last = {};
    }
  } catch (const Error&) {  // A bad pointer, which Free reports.
  } catch (const std::bad_alloc&) {
    last = StreamRef::Synchronous();
  }
  allocator.FreeNoThrow(data_, last.Or(FreeOrder()));
  return true;
}

void Copy(const Queue& queue, const Place& to, const Place& from,
          std::size_t bytes) {
  Submit(queue, to, from, bytes, "copy a buffer",
         [&](Driver&, int) { return Transfer(queue, to, from, bytes); });
}

void Zero(const Queue& queue, const Place& to, std::size_t bytes) {
  Submit(queue, to, {nullptr}, bytes, "clear a buffer",
         [&](Driver& driver, int device) {
           return driver.Fill(device, const_cast<void*>(to.address), 0, bytes,
                              queue.handle);
         });
}

}  // namespace detail

Traffic GetTraffic(int device, MemoryKind kind) {
  auto& totals = detail::OfThisProcess<detail::TrafficTotals>();
  const std::lock_guard lock(totals.mutex);
  const auto found = totals.pools.find({device, kind});
  return found != totals.pools.end() ? found->second : Traffic{};
}

}  // namespace cucache
