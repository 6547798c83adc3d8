// Describes pools to memory checkers such as compute-sanitizer, through NVTX.
// With no tool attached, nothing happens.
#pragma once

#include <cstddef>
#include <mutex>
#include <unordered_map>

namespace cucache::detail::cuda {

class Annotations {
 public:
  // Whether the toolkit of this build had the header.
  static bool Available();

  void AnnounceHeap(void* heap, std::size_t bytes);
  void RetractHeap(void* heap);
  void AnnounceBlock(void* heap, void* block, std::size_t bytes);
  void RetractBlock(void* block);

 private:
  std::mutex mutex_;
  std::unordered_map<void*, void*> handles_;  // The tool's, by heap.
};

}  // namespace cucache::detail::cuda
