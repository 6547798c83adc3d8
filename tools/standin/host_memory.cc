// What can be done to pinned and managed memory once it is allocated.
#include <algorithm>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

// Runs `body` on the allocation of that kind in which a whole range lies.
template <typename Body>
cudaError_t WithRange(MemoryKind kind, const void* pointer, size_t bytes,
                      Body body) {
  return Locked([&](sim::Machine& m, int) {
    const sim::Allocation* around = m.memory.Around(pointer);
    return around == nullptr || around->kind != kind ||
                   bytes >
                       around->start + around->bytes - sim::AddressOf(pointer)
               ? Status::kInvalidValue
               : body(*around);
  });
}

// Pages do not move here, so a hint has only to name managed memory.
cudaError_t Hint(const void* pointer, size_t bytes) {
  return WithRange(MemoryKind::kManaged, pointer, bytes,
                   [](const sim::Allocation&) { return Status::kSuccess; });
}

}  // namespace
}  // namespace standin

using standin::MemoryKind;
using standin::Status;
using standin::WithRange;
namespace sim = standin::sim;

extern "C" {

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return standin::Locked([&](sim::Machine& m, int device) {
    if (pointer == nullptr || bytes == 0) return Status::kInvalidValue;
    sim::Allocation* pinned =
        m.memory.Adopt(device, MemoryKind::kPinned, pointer, bytes);
    if (pinned == nullptr) return Status{cudaErrorHostMemoryAlreadyRegistered};
    pinned->flags = flags;
    return Status::kSuccess;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return standin::Locked([&](sim::Machine& m, int) {
    const sim::Allocation* pinned = m.memory.At(pointer);
    if (pinned == nullptr || pinned->origin != sim::Origin::kAdopted ||
        pinned->kind != MemoryKind::kPinned) {
      return Status{cudaErrorHostMemoryNotRegistered};
    }
    m.work.FinishAll();
    m.memory.Disown(*pinned);
    return Status::kSuccess;
  });
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* host, unsigned) {
  return WithRange(MemoryKind::kPinned, host, 1, [&](const sim::Allocation&) {
    *mapped = host;
    return Status::kSuccess;
  });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* host) {
  return WithRange(MemoryKind::kPinned, host, 1,
                   [&](const sim::Allocation& pinned) {
                     *flags = pinned.flags | cudaHostAllocMapped;
                     return Status::kSuccess;
                   });
}

// Only a whole allocation can be attached.
cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void* pointer,
                                     size_t bytes, unsigned flags) {
  return WithRange(
      MemoryKind::kManaged, pointer, bytes,
      [&](const sim::Allocation& managed) {
        const bool whole = managed.start == sim::AddressOf(pointer) &&
                           (bytes == 0 || bytes == managed.bytes);
        const bool legacy = stream == nullptr || stream == cudaStreamLegacy;
        return whole && !(legacy && flags == cudaMemAttachSingle)
                   ? Status::kSuccess
                   : Status::kInvalidValue;
      });
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise,
                          cudaMemLocation) {
  return standin::Hint(pointer, bytes);
}
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes,
                                 cudaMemLocation, unsigned, cudaStream_t) {
  return standin::Hint(pointer, bytes);
}
#else
cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise,
                          int) {
  return standin::Hint(pointer, bytes);
}
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, int,
                                 cudaStream_t) {
  return standin::Hint(pointer, bytes);
}
#endif

}  // extern "C"
