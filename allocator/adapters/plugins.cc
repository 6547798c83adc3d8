#include "cucache/plugins.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>

#include "adapters/error_codes.h"
#include "adapters/order.h"

namespace {

// What both frameworks' own pools give.
constexpr size_t kAlignment = 512;

// PyTorch gives no sign of a hook but calling it.
std::atomic<bool> torch_records_streams = false;

// A framework's own pool gives a block only to the stream that allocated it,
// and never makes one stream wait for another. An allocator that is in use
// already keeps its options.
void TakeFrameworkDefaults() {
  cucache::CuMemoryAllocator& allocator = cucache::DefaultAllocator();
  if (!allocator.GetAllStats().empty()) return;
  cucache::CuAllocatorOptions options = allocator.options();
  options.keep_to_stream = true;
  if (std::getenv("CUCACHE_PREFER") == nullptr) {
    options.prefer = cucache::Prefer::kOverlap;
  }
  try {
    allocator.SetOptions(options);
  } catch (const cucache::InvalidArgument&) {
    // A GraphScope is open.
  }
}

// A free is ordered on its stream only if no other can be given the block, and
// every other that uses it is known. Otherwise it is ordered after them all.
void FreeOn(void* pointer, cucacheStream_t stream, bool readers_known) {
  if (pointer == nullptr) return;
  const bool ordered =
      readers_known && cucache::DefaultAllocator().options().keep_to_stream;
  cucache::FreeNoThrow(pointer, ordered ? cucache::StreamRef(stream)
                                        : cucache::StreamRef::Deferred());
}

// A default stream's handle says nothing of its device, so both are passed on.
void* MallocOn(size_t bytes, int device, cucache::StreamRef stream) {
  try {
    return cucache::Allocate(
        {bytes, 1, kAlignment, cucache::MemoryKind::kDevice, device, stream});
  } catch (const cucache::OutOfMemory& error) {
    // Libraries that retry with a smaller batch look for these words.
    throw cucache::OutOfMemory(std::string("CUDA out of memory. cucache: ") +
                               error.what());
  }
}

void* MallocOnStream(size_t bytes, int device, cucacheStream_t stream) {
  static std::once_flag first_call;
  std::call_once(first_call, TakeFrameworkDefaults);
  return MallocOn(bytes, device, stream);
}

}  // namespace

using cucache::detail::Allocating;

void* cucacheTorchAlloc(size_t bytes, int device, cucacheStream_t stream) {
  return MallocOnStream(bytes, device, stream);
}

void cucacheTorchFree(void* pointer, size_t, int, cucacheStream_t stream) {
  FreeOn(pointer, stream, torch_records_streams);
}

void cucacheTorchRecordStream(void* pointer, cucacheStream_t stream) {
  torch_records_streams = true;
  if (cucacheOwns(pointer) != 0) cucache::RecordStream(pointer, stream);
}

void cucacheTorchReset() { cucache::Trim(); }

void* cucacheCupyMallocAsync(size_t bytes, int device, cucacheStream_t stream) {
  void* pointer = nullptr;
  Allocating(&pointer, [&] { return MallocOnStream(bytes, device, stream); });
  return pointer;
}

void cucacheCupyFreeAsync(void* pointer, cucacheStream_t stream) {
  FreeOn(pointer, stream, true);
}

void* cucacheCupyMalloc(void*, size_t bytes, int device) {
  void* pointer = nullptr;
  const cucacheError_t error = Allocating(&pointer, [&] {
    return MallocOn(bytes, device, cucache::DropInOrder());
  });
  if (error != 0) cucache::detail::PrintLastError();
  return pointer;
}

void cucacheCupyFree(void*, void* pointer, int) {
  cucache::detail::DropInFree(pointer);
}
