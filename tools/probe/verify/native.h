// The jobs that call cucache's own interface.
#pragma once

#include <optional>
#include <vector>

#include "cucache/allocator.h"
#include "tools/probe/verify/job.h"

namespace verify {

// The ways to name a stream, as docs/streams.md lists them.
enum class Form {
  kStream,
  kRaw,
  kThreadDefault,
  kLegacy,
  kNone,
  kSynchronous,
  kDeferred
};

// An allocator of its own, with options from the environment. The streams that
// it opens take each of `forms` in turn.
class NativeClient final : public Client {
 public:
  explicit NativeClient(std::vector<Form> forms) : forms_(std::move(forms)) {}

  cudaStream_t OpenStream() override;
  void CloseStream(cudaStream_t stream) override;
  void* Malloc(std::size_t bytes, cudaStream_t stream) override {
    return allocator_.Malloc(bytes, NameOf(stream));
  }
  void Free(void* pointer, cudaStream_t stream) override {
    allocator_.Free(pointer, NameOf(stream));
  }
  void RecordStream(void* pointer, cudaStream_t stream) override;
  void Trim() override { allocator_.Trim(); }

  cucache::CuMemoryAllocator& allocator() { return allocator_; }
  // Checks the allocator's own structures too, and prints its counts.
  void Finish(Checker& checker, const std::string& name);

 private:
  struct Opened {
    cucache::StreamRef name;
    std::optional<cucache::Stream> wrapper;
  };
  cucache::StreamRef NameOf(cudaStream_t stream);

  cucache::CuMemoryAllocator allocator_;
  const std::vector<Form> forms_;
  std::mutex mutex_;
  std::size_t turn_ = 0;
  std::map<cudaStream_t, Opened> opened_;
};

void VerifyPlainGraphs(Checker& checker, Fault fault);
void VerifyGraphScopes(Checker& checker, Fault fault);
void VerifyGraphPools(Checker& checker, Fault fault);
void VerifyAliases(Checker& checker, Fault fault);
void VerifyStitching(Checker& checker, Fault fault);

}  // namespace verify
