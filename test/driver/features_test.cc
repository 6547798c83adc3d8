// Green contexts, GPUDirect RDMA, and machines that refuse a grant of access.
// The stand-in has none, so this program defines the calls that they change, as
// cuda.h describes them, and passes each on to the stand-in. That is why it is
// a program of its own.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <functional>
#include <string_view>
#include <vector>

#include "cucache/allocator.h"
#include "test/driver/common.h"
#include "tools/standin/standin.h"

#define STANDIN(name) \
  reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

struct Features {
  // A green context is the stand-in's foreign one, with these streams. The
  // first is its default stream.
  std::vector<cudaStream_t> green_streams;
  int made_in_green = 0;  // Allocations and events.
  int rdma_allowed = 0;
  std::vector<int> rdma_of_chunks;
  // The answer to a grant for that many devices.
  std::function<CUresult(size_t)> grant = [](size_t) { return CUDA_SUCCESS; };
} features;

bool InGreen() {
  return !features.green_streams.empty() &&
         standin::Device().CheckContext() == cucache::Status::kForeignContext;
}

// A green context has no per-thread stream: using that one is a violation.
cudaStream_t Resolved(cudaStream_t stream) {
  if (!cucache::IsDefaultStream(stream) || !InGreen()) return stream;
  return stream == cudaStreamPerThread ? reinterpret_cast<cudaStream_t>(0xdead0)
                                       : features.green_streams[0];
}

decltype(&cuDeviceGetAttribute) standin_attribute;
decltype(&cuMemCreate) standin_create;
decltype(&cuMemSetAccess) standin_grant;

CUresult StreamGetGreenCtx(CUstream, void** green) {
  *green = InGreen() ? &features : nullptr;
  return CUDA_SUCCESS;
}

CUresult DeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice on) {
  if (which != CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) {
    return standin_attribute(value, which, on);
  }
  *value = features.rdma_allowed;
  return CUDA_SUCCESS;
}

CUresult MemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                   const CUmemAllocationProp* wanted,
                   unsigned long long flags) {
  features.rdma_of_chunks.push_back(wanted->allocFlags.gpuDirectRDMACapable);
  return standin_create(handle, bytes, wanted, flags);
}

CUresult MemSetAccess(CUdeviceptr at, size_t bytes,
                      const CUmemAccessDesc* users, size_t count) {
  const CUresult result = features.grant(count);
  return result == CUDA_SUCCESS ? standin_grant(at, bytes, users, count)
                                : result;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned version,
    unsigned long long flags, cudaDriverEntryPointQueryResult* result) {
  const cudaError_t error = STANDIN(cudaGetDriverEntryPointByVersion)(
      name, function, version, flags, result);
  const auto replace = [&](auto* ours) {
    return reinterpret_cast<decltype(ours)>(
        std::exchange(*function, reinterpret_cast<void*>(ours)));
  };
  const std::string_view asked = name;
  if (asked == "cuStreamGetGreenCtx") replace(StreamGetGreenCtx);
  if (asked == "cuMemCreate") standin_create = replace(MemCreate);
  if (asked == "cuMemSetAccess") standin_grant = replace(MemSetAccess);
  if (asked == "cuDeviceGetAttribute") {
    standin_attribute = replace(DeviceGetAttribute);
  }
  return error;
}
cudaError_t cudaDeviceSynchronize() {
  if (!InGreen()) return STANDIN(cudaDeviceSynchronize)();
  for (cudaStream_t own : features.green_streams) cudaStreamSynchronize(own);
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  features.made_in_green += InGreen() ? 1 : 0;
  return STANDIN(cudaMalloc)(pointer, bytes);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  features.made_in_green += InGreen() ? 1 : 0;
  return STANDIN(cudaEventCreateWithFlags)(event, flags);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return STANDIN(cudaStreamSynchronize)(Resolved(stream));
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return STANDIN(cudaEventRecord)(event, Resolved(stream));
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags) {
  return STANDIN(cudaStreamWaitEvent)(Resolved(stream), event, flags);
}

}  // extern "C"

namespace cucache {
namespace {

// The pool has room for one block, so each user gets the last one's memory.
struct Green {
  static constexpr std::size_t kBytes = 4 * kMiB;

  Green() {
    features = {};
    features.green_streams = {NewStream(sim), NewStream(sim)};
    options.backend = Backend::kCuda;
    options.source =
        GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
    options.limit = kBytes;
  }
  ~Green() {
    CHECK(sim.DescribeViolations() == "");
    CHECK(features.made_in_green == 0);
  }

  void Use(CuMemoryAllocator& allocator, bool green, StreamRef named,
           StreamHandle stream) {
    sim.SetForeignContext(green);
    void* block = allocator.Malloc(kBytes, named);
    OK(sim.Launch(0, Resolved(stream), {sim.Writes(block, kBytes)}));
    allocator.Free(block, named);
    CHECK(InGreen() == green);
  }

  Simulator& sim = standin::Reset();
  CuAllocatorOptions options;
};

TEST_CASE_METHOD(Green, "a green context's streams are served") {
  CuMemoryAllocator allocator(options);
  StreamHandle ordinary = NewStream(sim);
  StreamHandle green = features.green_streams[1];
  for (int i = 0; i < 3; ++i) {
    Use(allocator, true, green, green);
    Use(allocator, false, ordinary, ordinary);
  }
  sim.SetForeignContext(true);
  CHECK(allocator.Trim() == kBytes);
}

TEST_CASE_METHOD(Green, "a wait in a green context covers the whole device") {
  CuMemoryAllocator allocator(options);
  Use(allocator, true, StreamRef::Synchronous(), NewStream(sim));
  CHECK(sim.UnfinishedWork() == 0);
}

TEST_CASE_METHOD(Green, "a green thread follows both default streams") {
  CuMemoryAllocator allocator(options);
  StreamHandle created = features.green_streams[1];
  Use(allocator, false, {}, nullptr);
  Use(allocator, true, created, created);
  Use(allocator, true, {}, nullptr);
  Use(allocator, true, created, created);
  Use(allocator, true, {}, nullptr);
  CHECK(allocator.Trim() == kBytes);
}

TEST_CASE_METHOD(Green, "a context with memory of its own is still refused") {
  CuMemoryAllocator allocator(options);
  features.green_streams.clear();
  sim.SetForeignContext(true);
  CHECK_THROWS_WITH(allocator.Malloc(kBytes), Says("primary context"));
}

TEST_CASE("chunks suit network cards where the device allows it") {
  standin::Reset();
  features = {};
  features.rdma_allowed = GENERATE(0, 1);
  PhysicalHandle chunk = 0;
  OK(GetDriver(Backend::kCuda)->CreatePhysical(0, kPage, &chunk));
  CHECK(features.rdma_of_chunks == std::vector{features.rdma_allowed});
}

// What a device has refused stays waived, so each section has its own.
TEST_CASE("mapped does without what the machine refuses", "[.refusals]") {
  standin::Reset({.devices = 12});
  features = {};
  features.rdma_allowed = 1;
  CuAllocatorOptions options;
  options.backend = Backend::kCuda;
  options.source = Source::kMapped;
  CuMemoryAllocator allocator(options);
  const auto allocate_on = [&](int device) {
    allocator.Allocate({4 * kMiB, 1, 0, MemoryKind::kDevice, device, {}});
    return allocator.GetStats(device);
  };
  SECTION("RDMA") {
    features.grant = [](size_t) {
      return features.rdma_of_chunks.back() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
    };
    const CuAllocatorStats stats = allocate_on(0);
    CHECK(stats.source == Source::kMapped);
    CHECK_THAT(stats.note, Says("network cards"));
  }
  SECTION("peers that are not in use") {
    features.grant = [](size_t users) {
      return users > 9 ? CUDA_ERROR_TOO_MANY_PEERS : CUDA_SUCCESS;
    };
    const CuAllocatorStats stats = allocate_on(1);
    CHECK(stats.source == Source::kMapped);
    CHECK_THAT(stats.note, Says("in use"));
    CHECK(features.rdma_of_chunks.back() == 1);
  }
  SECTION("mapping itself") {
    features.grant = [](size_t) { return CUDA_ERROR_UNKNOWN; };
    const CuAllocatorStats stats = allocate_on(2);
    CHECK(stats.source == Source::kSegments);
    CHECK(stats.held_bytes == standin::Device().HeldBytes(2));
  }
  SECTION("and knows a full device by WSL2's code") {
    features.grant = [](size_t) { return CUDA_ERROR_NOT_READY; };
    CHECK_THROWS_AS(allocate_on(3), OutOfMemory);
  }
}

}  // namespace
}  // namespace cucache
