// Stream-ordered memory. A pool keeps nothing: each block is an allocation of
// its own, and goes back when its free has run.
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "tools/standin/graphs.h"

struct CUmemPoolHandle_st {
  int device = 0;
  std::uint64_t threshold = 0;
  // Shared with its blocks, which may outlive it.
  std::shared_ptr<std::uint64_t> used = std::make_shared<std::uint64_t>();
  std::uint64_t peak = 0;
};

namespace standin {
namespace {

// An allocation in a graph. Its address is fixed when the node is made, and it
// takes the device's memory from the first launch until it is freed and
// trimmed.
struct GraphBlock {
  size_t bytes = 0;
  void* charge = nullptr;  // An allocation that stands for that memory.
  bool in_use = false;
};

struct DevicePools {
  CUmemPoolHandle_st standard;
  cudaMemPool_t chosen = nullptr;
  std::map<void*, GraphBlock> graph_blocks;
};

cudaMemPool_t PoolOf(sim::Machine& m, int device, bool standard) {
  auto& pools = StateOf<DevicePools>(m, device);
  pools.standard.device = device;
  return standard || pools.chosen == nullptr ? &pools.standard : pools.chosen;
}

GraphBlock* GraphBlockAt(sim::Machine& m, void* pointer) {
  const sim::Allocation* allocation = m.memory.At(pointer);
  if (allocation == nullptr || allocation->origin != sim::Origin::kAdopted)
    return nullptr;
  auto& blocks = StateOf<DevicePools>(m, allocation->device).graph_blocks;
  const auto found = blocks.find(pointer);
  return found != blocks.end() ? &found->second : nullptr;
}

Status NewAllocationNode(sim::Machine& m, int device, size_t bytes,
                         void** pointer, sim::Node* node) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return Status::kInvalidValue;
  m.memory.Adopt(device, MemoryKind::kDevice, start, bytes);
  StateOf<DevicePools>(m, device).graph_blocks[start].bytes = bytes;
  node->type = cudaGraphNodeTypeMemAlloc;
  node->prepare = [&m, device, start] {
    GraphBlock* block = GraphBlockAt(m, start);
    if (block == nullptr) return Status::kInvalidValue;
    if (block->charge != nullptr) return Status::kSuccess;
    return m.memory.Allocate(device, MemoryKind::kDevice, sim::Origin::kPlain,
                             block->bytes, &block->charge);
  };
  node->on_launch = [&m, start](sim::Position&) {
    GraphBlockAt(m, start)->in_use = true;
  };
  *pointer = start;
  return Status::kSuccess;
}

// A graph can free only what a graph allocated.
Status NewFreeNode(sim::Machine& m, void* pointer, sim::Node* node) {
  if (GraphBlockAt(m, pointer) == nullptr) return Status::kInvalidValue;
  node->type = cudaGraphNodeTypeMemFree;
  node->on_launch = [&m, pointer](sim::Position&) {
    FreeGraphBlock(m, pointer);
  };
  return Status::kSuccess;
}

Status AllocateInOrder(Gpu& gpu, int device, size_t bytes, cudaMemPool_t pool,
                       cudaStream_t handle, void** pointer) {
  sim::Machine& m = gpu.machine();
  return m.Run(Call::kAllocate, device, handle, [&](sim::Stream& stream) {
    const int owner = pool != nullptr ? pool->device : stream.device;
    *pointer = nullptr;
    if (bytes == 0) return Status::kSuccess;
    if (stream.capture != nullptr) {
      sim::Node node;
      const Status status = NewAllocationNode(m, owner, bytes, pointer, &node);
      return Failed(status) ? status
                            : m.streams.Insert(stream, std::move(node));
    }
    if (m.memory.FreeBytes(owner) < cucache::DriverFootprint(bytes)) {
      m.work.FinishDevice(owner);
    }
    const Status status =
        m.memory.Allocate(owner, MemoryKind::kDevice,
                          sim::Origin::kStreamOrdered, bytes, pointer);
    if (Failed(status) || !m.options.checked) return status;
    if (pool == nullptr) pool = PoolOf(m, owner, false);
    pool->peak = std::max(pool->peak, *pool->used += bytes);
    m.memory.At(*pointer)->companion = {
        nullptr, [used = pool->used, bytes](void*) { *used -= bytes; }};
    return status;
  });
}

Status ReleaseInOrder(Gpu& gpu, int device, void* pointer,
                      cudaStream_t handle) {
  sim::Machine& m = gpu.machine();
  if (pointer == nullptr || !m.options.checked) {
    return gpu.Release(device, MemoryKind::kDevice, pointer);
  }
  return m.Run(Call::kRelease, device, handle, [&](sim::Stream& stream) {
    if (stream.capture != nullptr) {
      sim::Node node;
      const Status status = NewFreeNode(m, pointer, &node);
      return Failed(status) ? status
                            : m.streams.Insert(stream, std::move(node));
    }
    if (FreeGraphBlock(m, pointer)) return Status::kSuccess;
    const auto find = [&m, pointer] {
      sim::Allocation* allocation = m.memory.At(pointer);
      if (allocation == nullptr ||
          allocation->origin == sim::Origin::kAdopted) {
        m.log.Add(sim::Violation::Kind::kBadRelease,
                  "cudaFreeAsync: " + sim::Hex(pointer) + " is not live");
        allocation = nullptr;
      }
      return allocation;
    };
    const sim::Allocation* allocation = find();
    if (allocation == nullptr) return Status::kInvalidValue;
    m.ledger.ChargeRelease(MemoryKind::kDevice, allocation->bytes, true);
    return m.streams.Submit(
        stream, {{Gpu::Writes(pointer, allocation->bytes)}, [&m, find] {
                   if (sim::Allocation* live = find()) m.memory.Release(*live);
                 }});
  });
}

// For a call that names its device.
template <typename Body>
cudaError_t OnDevice(int device, Body body) {
  return Locked([&](sim::Machine& m, int) {
    if (!m.Exists(device)) return Status::kInvalidDevice;
    body(m, StateOf<DevicePools>(m, device));
    return Status::kSuccess;
  });
}

}  // namespace

bool FreeGraphBlock(sim::Machine& m, void* pointer) {
  GraphBlock* block = GraphBlockAt(m, pointer);
  if (block != nullptr) block->in_use = false;
  return block != nullptr;
}

}  // namespace standin

using standin::DevicePools;
using standin::Gpu;
using standin::Ignored;
using standin::InContext;
using standin::Locked;
using standin::OnDevice;
using standin::Status;
namespace sim = standin::sim;

extern "C" {

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes,
                                    cudaMemPool_t pool, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return standin::AllocateInOrder(gpu, device, bytes, pool, stream, pointer);
  });
}
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return cudaMallocFromPoolAsync(pointer, bytes, nullptr, stream);
}
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return standin::ReleaseInOrder(gpu, device, pointer, stream);
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return OnDevice(device, [&](sim::Machine& m, DevicePools&) {
    *pool = standin::PoolOf(m, device, true);
  });
}
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return OnDevice(device, [&](sim::Machine& m, DevicePools&) {
    *pool = standin::PoolOf(m, device, false);
  });
}
cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return OnDevice(
      device, [&](sim::Machine&, DevicePools& pools) { pools.chosen = pool; });
}
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool,
                              const cudaMemPoolProps* properties) {
  const int device = properties->location.id;
  return OnDevice(device, [&](sim::Machine&, DevicePools&) {
    *pool = new CUmemPoolHandle_st{.device = device};
  });
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return Locked([&](sim::Machine& m, int) {
    auto& pools = standin::StateOf<DevicePools>(m, pool->device);
    if (pool == &pools.standard) return Status::kInvalidValue;
    if (pool == pools.chosen) pools.chosen = nullptr;
    delete pool;
    return Status::kSuccess;
  });
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void* value) {
  return Locked([&](sim::Machine&, int) {
    if (attribute == cudaMemPoolAttrReleaseThreshold) {
      pool->threshold = *static_cast<std::uint64_t*>(value);
    } else if (attribute > cudaMemPoolAttrReleaseThreshold) {
      pool->peak = *pool->used;
    }
    return Status::kSuccess;
  });
}
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void* value) {
  return Locked([&](sim::Machine& m, int) {
    auto* bytes = static_cast<std::uint64_t*>(value);
    if (attribute < cudaMemPoolAttrReleaseThreshold) {
      *static_cast<int*>(value) = 1;  // Each policy of reuse is on.
    } else if (attribute == cudaMemPoolAttrReleaseThreshold) {
      *bytes = pool->threshold;
    } else if (!m.options.checked) {
      return Status::kNotSupported;
    } else {
      const bool high = attribute == cudaMemPoolAttrReservedMemHigh ||
                        attribute == cudaMemPoolAttrUsedMemHigh;
      *bytes = high ? pool->peak : *pool->used;
    }
    return Status::kSuccess;
  });
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return Ignored(); }
// It opens all of the pool's device to those others.
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool,
                                 const cudaMemAccessDesc* grants,
                                 size_t count) {
  return Locked([&](sim::Machine& m, int) {
    for (size_t i = 0; i < count; ++i) {
      if (!m.Exists(grants[i].location.id)) return Status::kInvalidDevice;
      m.memory.device(grants[i].location.id).peers |= sim::Only(pool->device);
    }
    return Status::kSuccess;
  });
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t* made, cudaGraph_t graph,
                                     const cudaGraphNode_t* after, size_t count,
                                     cudaMemAllocNodeParams* p) {
  sim::Node node;
  const cudaError_t error = Locked([&](sim::Machine& m, int) {
    const int device = p->poolProps.location.id;
    return m.Exists(device) ? standin::NewAllocationNode(m, device, p->bytesize,
                                                         &p->dptr, &node)
                            : Status::kInvalidDevice;
  });
  return error != cudaSuccess
             ? error
             : standin::AddNode({made, graph, after, count}, node);
}
cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t* made, cudaGraph_t graph,
                                    const cudaGraphNode_t* after, size_t count,
                                    void* pointer) {
  sim::Node node;
  const cudaError_t error = Locked([&](sim::Machine& m, int) {
    return standin::NewFreeNode(m, pointer, &node);
  });
  return error != cudaSuccess
             ? error
             : standin::AddNode({made, graph, after, count}, node);
}
cudaError_t cudaDeviceGraphMemTrim(int device) {
  return OnDevice(device, [](sim::Machine& m, DevicePools& pools) {
    for (auto& [start, block] : pools.graph_blocks) {
      if (block.in_use || block.charge == nullptr) continue;
      m.memory.Release(*m.memory.At(std::exchange(block.charge, nullptr)));
    }
  });
}
// No peak is kept, so the high marks are the present figure.
cudaError_t cudaDeviceGetGraphMemAttribute(int device,
                                           cudaGraphMemAttributeType,
                                           void* value) {
  return OnDevice(device, [&](sim::Machine&, const DevicePools& pools) {
    auto& bytes = *static_cast<std::uint64_t*>(value) = 0;
    for (const auto& [start, block] : pools.graph_blocks) {
      if (block.charge != nullptr)
        bytes += cucache::DriverFootprint(block.bytes);
    }
  });
}
cudaError_t cudaDeviceSetGraphMemAttribute(int, cudaGraphMemAttributeType,
                                           void*) {
  return Ignored();
}

}  // extern "C"
