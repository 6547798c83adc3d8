// User objects. A graph's references pass to its copies, and to each launch
// until that has finished. A destructor runs under the simulator's lock, so one
// that calls CUDA, as none may, hangs.
#include <algorithm>

#include "tools/standin/runtime.h"

struct CUuserObject_st {
  void* data;
  cudaHostFn_t destroy;
  std::atomic<unsigned> references;
};

namespace standin {
namespace {

void DropReferences(cudaUserObject_t object, unsigned count) {
  if ((object->references -= count) != 0) return;
  object->destroy(object->data);
  delete object;
}

// Runs `body` on the references of a graph, which may still be being captured.
template <typename Body>
cudaError_t WithAttachments(cudaGraph_t graph, Body body) {
  return InContext([&](Gpu& gpu, int device) {
    sim::Machine& m = gpu.machine();
    return m.Run(Call::kAttachToCapture, device, [&] {
      sim::Graph* found = m.FindGraph(sim::AddressOf(graph));
      return found != nullptr ? body(found->attachments)
                              : Status::kInvalidValue;
    });
  });
}

}  // namespace
}  // namespace standin

extern "C" {

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data,
                                 cudaHostFn_t destroy, unsigned references,
                                 unsigned flags) {
  return standin::InContext([&](standin::Gpu& gpu, int) {
    if (references == 0 || flags != cudaUserObjectNoDestructorSync) {
      return standin::Status::kInvalidValue;
    }
    *object = new CUuserObject_st{data, destroy, references};
    return gpu.Note();
  });
}

cudaError_t cudaUserObjectRetain(cudaUserObject_t object, unsigned count) {
  object->references += count;
  return standin::Ignored();
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  standin::DropReferences(object, count);
  return standin::Ignored();
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph,
                                      cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return standin::WithAttachments(graph, [&](standin::sim::Attachments& held) {
    if ((flags & cudaGraphUserObjectMove) == 0) object->references += count;
    for (unsigned i = 0; i < count; ++i) {
      held.emplace_back(object, [](cudaUserObject_t dropped) {
        standin::DropReferences(dropped, 1);
      });
    }
    return standin::Status::kSuccess;
  });
}

cudaError_t cudaGraphReleaseUserObject(cudaGraph_t graph,
                                       cudaUserObject_t object,
                                       unsigned count) {
  return standin::WithAttachments(graph, [&](standin::sim::Attachments& held) {
    for (; count > 0; --count) {
      const auto found = std::ranges::find_if(
          held, [&](const auto& each) { return each.get() == object; });
      if (found == held.end()) return standin::Status::kInvalidValue;
      held.erase(found);
    }
    return standin::Status::kSuccess;
  });
}

}  // extern "C"
