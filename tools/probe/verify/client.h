// One way for a program to use the allocator, and the faults that can be
// planted behind it to show that a job would notice them.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "tools/probe/verify/checker.h"

namespace verify {

// Every method may be called from any thread.
class Client {
 public:
  virtual ~Client() = default;

  // A stream on which the calling thread may use this client's blocks.
  virtual cudaStream_t OpenStream() { return NewStream(); }
  virtual void CloseStream(cudaStream_t stream);

  virtual void* Malloc(std::size_t bytes, cudaStream_t stream) = 0;
  virtual void Free(void* pointer, cudaStream_t stream) = 0;
  virtual void RecordStream(void* /*pointer*/, cudaStream_t /*stream*/) {}
  virtual void Trim() {}
};

enum class Fault {
  kNone,
  kOrdering,  // A freed block serves the next request, on whatever stream.
  kOverlap,   // Now and then a request is served from a live block.
};

// `sound`, with a fault. Memory that the fault has touched never goes back, so
// that a kernel finds the wrong data there and not an illegal address.
class FaultyClient final : public Client {
 public:
  FaultyClient(Client& sound, Fault fault) : sound_(sound), fault_(fault) {}

  cudaStream_t OpenStream() override { return sound_.OpenStream(); }
  void CloseStream(cudaStream_t stream) override { sound_.CloseStream(stream); }
  void* Malloc(std::size_t bytes, cudaStream_t stream) override;
  void Free(void* pointer, cudaStream_t stream) override;
  void RecordStream(void* pointer, cudaStream_t stream) override;
  void Trim() override { sound_.Trim(); }

 private:
  Client& sound_;
  const Fault fault_;

  std::mutex mutex_;
  int requests_ = 0;
  std::map<void*, std::size_t> sizes_;       // Of the blocks taken from sound_.
  std::multimap<std::size_t, void*> freed_;  // For kOrdering.
  std::set<void*> overlapped_;               // For kOverlap.
};

}  // namespace verify
