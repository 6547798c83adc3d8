/* Preloaded in front of NCCL, which needs a card. It says yes to everything,
 * and keeps the buffers that are registered with it. A function declares only
 * the parameters that it reads, which C's calling convention allows. */
#include <stddef.h>
#include <string.h>

enum { kMostBuffers = 64, kUniqueIdBytes = 128, kInvalidArgument = 4 };

struct Buffer {
  void* address; /* Null where there is none. */
  size_t bytes;
} mock_nccl_buffers[kMostBuffers];

int ncclCommRegister(void* comm, void* address, size_t bytes, void** handle) {
  for (int i = 0; i < kMostBuffers; ++i) {
    struct Buffer* buffer = &mock_nccl_buffers[i];
    if (buffer->address != NULL) continue;
    *buffer = (struct Buffer){address, bytes};
    *handle = buffer;
    return 0;
  }
  return kInvalidArgument;
}

int ncclCommDeregister(void* comm, struct Buffer* buffer) {
  if (buffer->address == NULL) return kInvalidArgument;
  buffer->address = NULL;
  return 0;
}

int ncclGetUniqueId(void* id) {
  memset(id, 1, kUniqueIdBytes);
  return 0;
}

#define CREATES(name)          \
  int name(void** comm) {      \
    *comm = mock_nccl_buffers; \
    return 0;                  \
  }
#define GIVES(name, value)            \
  int name(void* comm, int* result) { \
    *result = (value);                \
    return 0;                         \
  }
#define DOES_NOTHING(name) \
  int name(void) { return 0; }

CREATES(ncclCommInitRankConfig)
CREATES(ncclCommInitRankScalable)
GIVES(ncclCommCount, 1)
GIVES(ncclCommGetAsyncError, 0)
GIVES(ncclCommUserRank, 0)
DOES_NOTHING(ncclAllReduce)
DOES_NOTHING(ncclCommAbort)
DOES_NOTHING(ncclCommDestroy)
DOES_NOTHING(ncclCommFinalize)
DOES_NOTHING(ncclGroupEnd)
DOES_NOTHING(ncclGroupStart)
