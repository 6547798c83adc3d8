#include "cucache/plugins.h"

#include <string>

#include "adapters/error_codes.h"
#include "adapters/order.h"

namespace {

// What both frameworks' own pools give.
constexpr size_t kAlignment = 512;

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

}  // namespace

using cucache::detail::Allocating;

void* cucacheTorchAlloc(size_t bytes, int device, cucacheStream_t stream) {
  return MallocOn(bytes, device, stream);
}

void cucacheTorchFree(void* pointer, size_t, int, cucacheStream_t stream) {
  cucache::FreeNoThrow(pointer, stream);
}

void cucacheTorchRecordStream(void* pointer, cucacheStream_t stream) {
  if (cucacheOwns(pointer) != 0) cucache::RecordStream(pointer, stream);
}

void cucacheTorchReset() { cucache::Trim(); }

void* cucacheCupyMallocAsync(size_t bytes, int device, cucacheStream_t stream) {
  void* pointer = nullptr;
  Allocating(&pointer, [&] { return MallocOn(bytes, device, stream); });
  return pointer;
}

void cucacheCupyFreeAsync(void* pointer, cucacheStream_t stream) {
  cucache::FreeNoThrow(pointer, stream);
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
