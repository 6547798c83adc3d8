#include "cucache/buffer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "base/fork.h"
#include "buffer/memory.h"

namespace cucache {
namespace detail {

// What a Buffer shares with its views and leases.
struct Storage {
  Storage(std::shared_ptr<DeviceLink> link, std::size_t bytes, MemoryKind kind,
          StreamRef stream)
      : memory(std::move(link), bytes, kind, stream,
               Memory::Uses::kSomeUnlogged) {}

  ForkAwareMutex mutex;  // Guards the memory's log.
  Memory memory;
};

}  // namespace detail

namespace {

using detail::DeviceLink;
using detail::Memory;
using detail::NamesNoStream;
using detail::Queue;
using detail::Storage;
using std::to_string;

// The host's use is over when its lease is, so this only keeps the memory.
struct HostHold final : detail::Hold {
  explicit HostHold(std::shared_ptr<Storage> held) : storage(std::move(held)) {}

  const std::shared_ptr<Storage> storage;
};

// Orders a stream as the lease begins, and logs its use as the lease ends.
class StreamHold final : public detail::Hold {
 public:
  StreamHold(std::shared_ptr<Storage> storage, StreamRef stream, Access access)
      : storage_(std::move(storage)),
        queue_(storage_->memory.link().Resolve(stream)),
        write_(access != Access::kRead) {
    const auto lock = storage_->mutex.Take();
    seen_ = storage_->memory.log().Order(queue_, write_);
  }

  ~StreamHold() override {
    if (queue_.link->made().inherited()) return;
    const auto lock = storage_->mutex.Take();
    storage_->memory.log().RecordLease(queue_, write_, seen_);
  }

 private:
  const std::shared_ptr<Storage> storage_;
  const Queue queue_;
  const bool write_;
  detail::UseLog::Seen seen_ = 0;
};

// Where a read, write or copy goes. Without a stream it does as cudaMemcpy
// does: it follows the legacy stream, of the current device too, and blocks.
Queue QueueFor(Storage& storage, StreamRef stream) {
  DeviceLink& link = storage.memory.link();
  if (!NamesNoStream(stream)) return link.Resolve(stream);
  Queue queue = link.Resolve({});
  queue.blocking = true;
  const int current = link.allocator().DeviceOf(LegacyStream());
  if (current != link.device()) {
    DeviceLink::Of(link.allocator(), current)->AwaitLegacyStream();
  }
  return queue;
}

void CheckHostPointer(const void* pointer, const char* action) {
  if (pointer != nullptr) return;
  throw InvalidArgument(std::string("cannot ") + action +
                        " a buffer: the host pointer is null");
}

// Elements of two widths are floats and doubles; of one, anything.
void Convert(void* to, std::size_t to_width, const void* from,
             std::size_t from_width, std::size_t count) {
  if (to_width == from_width) {
    std::memcpy(to, from, count * to_width);
  } else if (to_width == sizeof(float)) {
    std::copy_n(static_cast<const double*>(from), count,
                static_cast<float*>(to));
  } else {
    std::copy_n(static_cast<const float*>(from), count,
                static_cast<double*>(to));
  }
}

// Pinned memory that holds a queued write's bytes, if there is any to be had.
std::unique_ptr<Memory> Staging(const Queue& queue, std::size_t bytes) {
  try {
    return std::make_unique<Memory>(queue.link, bytes, MemoryKind::kPinned,
                                    StreamRef::ThreadDefault(),
                                    Memory::Uses::kAllLogged);
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

}  // namespace

Buffer::Buffer(std::size_t bytes, MemoryKind kind, int device, StreamRef stream)
    : Buffer(DefaultAllocator(), bytes, kind, device, stream) {}

Buffer::Buffer(CuMemoryAllocator& allocator, std::size_t bytes, MemoryKind kind,
               int device, StreamRef stream)
    : storage_(detail::MakeUninheritable<Storage>(
          DeviceLink::Of(allocator, device, stream), bytes, kind, stream)),
      size_(bytes) {}

MemoryKind Buffer::kind() const {
  return storage_ ? storage_->memory.kind().value_or(MemoryKind::kDevice)
                  : MemoryKind::kDevice;
}

int Buffer::device() const {
  return storage_ ? storage_->memory.link().device() : -1;
}

void* Buffer::data() const {
  return storage_ ? storage_->memory.data() + offset_ : nullptr;
}

char* Buffer::Locate(const char* action, std::size_t first, std::size_t count,
                     std::size_t width) const {
  const std::size_t elements = size() / width;
  if (first <= elements && count <= elements - first) {
    return static_cast<char*>(data()) + first * width;
  }
  const std::string unit = width == 1               ? " bytes"
                           : width == sizeof(float) ? " floats"
                                                    : " doubles";
  throw InvalidArgument(std::string("cannot ") + action + " " +
                        to_string(count) + unit + " at offset " +
                        to_string(first) + ": out of bounds in a buffer of " +
                        to_string(elements) + unit);
}

Lease Buffer::Device(Access access, StreamRef stream) {
  if (empty()) return {};
  // Every device reaches host memory, so a kernel runs on the current one.
  if (stream == StreamRef() && kind() != MemoryKind::kDevice) {
    stream = LegacyStream();
  }
  return {data(), size_,
          std::make_unique<StreamHold>(storage_, stream, access)};
}

Lease Buffer::Host(Access access) {
  if (empty()) return {};
  if (kind() == MemoryKind::kDevice) {
    throw InvalidArgument(
        "the host cannot touch a Buffer of device memory; use Read and Write, "
        "or a MirroredBuffer");
  }
  if (kind() == MemoryKind::kManaged) {
    Driver& driver = storage_->memory.link().driver();
    DeviceInfo info;
    driver.Check(driver.GetDeviceInfo(device(), &info), "query the device");
    // There any running kernel makes the host's touch a fault.
    if (!info.concurrent_managed_access) {
      driver.Check(driver.SynchronizeDevice(device()), "wait for the device");
    }
  }
  const auto lock = storage_->mutex.Take();
  storage_->memory.log().Await(access != Access::kRead);
  return {data(), size_, std::make_unique<HostHold>(storage_)};
}

void Buffer::Write(std::size_t offset, const void* from, std::size_t bytes,
                   StreamRef stream) {
  WriteReals(1, offset, from, 1, bytes, stream);
}

void Buffer::Read(std::size_t offset, void* to, std::size_t bytes,
                  StreamRef stream) const {
  ReadReals(1, offset, to, 1, bytes, stream);
}

void Buffer::WriteReals(std::size_t stored_width, std::size_t first,
                        const void* from, std::size_t width, std::size_t count,
                        StreamRef stream) {
  char* to = Locate("write", first, count, stored_width);
  if (count == 0) return;
  CheckHostPointer(from, "write");
  const std::size_t bytes = count * stored_width;
  Queue queue = QueueFor(*storage_, stream);

  const auto staging = queue.blocking ? nullptr : Staging(queue, bytes);
  std::vector<char> converted;
  if (staging != nullptr || width != stored_width) {
    if (staging == nullptr) converted.resize(bytes);
    char* copy = staging != nullptr ? staging->data() : converted.data();
    Convert(copy, stored_width, from, width, count);
    from = copy;
  }
  queue.blocking = staging == nullptr;
  const auto lock = storage_->mutex.Take();
  detail::Copy(queue, {to, &storage_->memory}, {from, staging.get(), false},
               bytes);
}

void Buffer::ReadReals(std::size_t stored_width, std::size_t first, void* to,
                       std::size_t width, std::size_t count,
                       StreamRef stream) const {
  const char* from = Locate("read", first, count, stored_width);
  if (count == 0) return;
  CheckHostPointer(to, "read");
  const std::size_t bytes = count * stored_width;
  const bool converts = width != stored_width;
  Queue queue = QueueFor(*storage_, stream);
  queue.blocking |= converts;

  std::vector<char> stored(converts ? bytes : 0);
  {
    const auto lock = storage_->mutex.Take();
    detail::Copy(queue, {converts ? stored.data() : to},
                 {from, &storage_->memory}, bytes);
  }
  if (converts) Convert(to, width, stored.data(), stored_width, count);
}

void Buffer::Clear(StreamRef stream) {
  if (empty()) return;
  const Queue queue = QueueFor(*storage_, stream);
  if (kind() == MemoryKind::kDevice && queue.link->device() != device()) {
    throw InvalidArgument("cannot clear a buffer of device " +
                          to_string(device()) + " on a stream of device " +
                          to_string(queue.link->device()));
  }
  const auto lock = storage_->mutex.Take();
  detail::Zero(queue, {data(), &storage_->memory}, size_);
}

void Buffer::CopyFrom(const Buffer& from, StreamRef stream) {
  if (from.size() != size()) {
    throw InvalidArgument("cannot copy a buffer of " + to_string(from.size()) +
                          " bytes into one of " + to_string(size()) +
                          "; take a View of the larger");
  }
  if (empty()) return;
  Storage& source = *from.storage_;
  const bool shared = from.storage_ == storage_;
  if (shared && offset_ < from.offset_ + size_ &&
      from.offset_ < offset_ + size_) {
    throw InvalidArgument("cannot copy between views that overlap");
  }
  if (&source.memory.link().driver() != &storage_->memory.link().driver()) {
    throw InvalidArgument("cannot copy between buffers of different backends");
  }
  const Queue queue =
      QueueFor(kind() == MemoryKind::kDevice ? *storage_ : source, stream);
  for (Storage* end : {&source, storage_.get()}) {
    DeviceLink& link = end->memory.link();
    if (NamesNoStream(stream) && link.device() != queue.link->device())
      link.AwaitLegacyStream();
  }
  std::mutex none;
  const std::scoped_lock lock(storage_->mutex.raw(),
                              shared ? none : source.mutex.raw());
  detail::Copy(queue, {data(), &storage_->memory},
               {from.data(), &source.memory}, size_);
}

Buffer Buffer::CopyTo(MemoryKind kind, int device, StreamRef stream) const {
  if (storage_ == nullptr) return {};
  Buffer copy(storage_->memory.link().allocator(), size_, kind,
              device == -1 ? this->device() : device,
              stream == StreamRef() ? StreamRef::Synchronous() : stream);
  copy.CopyFrom(*this, stream);
  return copy;
}

Buffer Buffer::View(std::size_t offset, std::size_t bytes) {
  Locate("view", offset, bytes);
  Buffer view;
  view.storage_ = storage_;
  view.offset_ = offset_ + offset;
  view.size_ = bytes;
  return view;
}

}  // namespace cucache
