// The ways into cucache that a program takes by changing its source.
#include <map>

#include "cucache/cub.h"
#include "cucache/unique_block.h"
#include "test/differential/way.h"

namespace differential {
namespace {

using cucache::StreamRef;

template <typename Base>
class Trimming : public Base {
 public:
  using Base::Base;
  bool Trim() override { return cucacheTrim(0, nullptr) == cudaSuccess; }
};

template <typename Call>
cudaError_t ErrorOf(Call call) {
  try {
    call();
    return cudaSuccess;
  } catch (const cucache::OutOfMemory&) {
    return cudaErrorMemoryAllocation;
  } catch (const cucache::DriverError& error) {
    return static_cast<cudaError_t>(error.status());
  }
}

// cucache::Allocate and Free, with no stream unless a subclass names one.
class Native : public Trimming<Way> {
 public:
  using Trimming::Trimming;
  cudaError_t Allocate(Block& block, cudaStream_t stream) override {
    return ErrorOf([&] {
      block.pointer =
          cucache::Allocate({block.bytes, 1, 0, block.kind, -1, Name(stream)});
    });
  }
  cudaError_t Free(const Block& block, cudaStream_t stream) override {
    return ErrorOf([&] { cucache::Free(block.pointer, Name(stream)); });
  }

 protected:
  virtual StreamRef Name(cudaStream_t stream) {
    return contract == Contract::kStreamOrdered ? StreamRef(stream)
                                                : StreamRef();
  }
};

class OnStreamObjects final : public Native {
 public:
  OnStreamObjects() : Native(Contract::kStreamOrdered) {}
  void BeforeDestroying(cudaStream_t stream) override {
    streams_.erase(stream);
  }

 private:
  StreamRef Name(cudaStream_t stream) override {
    if (cucache::IsDefaultStream(stream)) return stream;
    return streams_.try_emplace(stream, stream).first->second;
  }

  std::map<cudaStream_t, cucache::Stream> streams_;
};

// A planted fault: every call names the legacy stream, whichever does the work.
class OnWrongStream final : public Native {
 public:
  OnWrongStream() : Native(Contract::kStreamOrdered) {}

 private:
  StreamRef Name(cudaStream_t) override { return cudaStreamLegacy; }
};

// Thrust's allocator and the memory resource make the same two calls.
class Owners final : public Trimming<Way> {
 public:
  Owners() : Trimming(Contract::kCudaFree) {}
  cudaError_t Allocate(Block& block, cudaStream_t) override {
    return ErrorOf([&] {
      cucache::UniqueBlock<char> owner(block.bytes, block.kind);
      block.pointer = owner.data();
      owners_[block.pointer] = std::move(owner);
    });
  }
  cudaError_t Free(const Block& block, cudaStream_t) override {
    owners_.erase(block.pointer);
    return cudaSuccess;
  }

 private:
  std::map<void*, cucache::UniqueBlock<char>> owners_;
};

}  // namespace

std::unique_ptr<Way> MakeWay(std::string_view name) {
  using std::make_unique;
  if (name == "streamless") return make_unique<Native>(Contract::kCudaFree);
  if (name == "cucacheMalloc") {
    return make_unique<Trimming<
        NamesakeWay<cucacheMalloc, cucacheMallocHost, cucacheMallocManaged,
                    cucacheFree, cucacheFreeHost>>>();
  }
  if (name == "UniqueBlock") return make_unique<Owners>();
  if (name == "adapter")
    return make_unique<CubWay<cucache::CachingDeviceAllocator>>();
  if (name == "handles") return make_unique<Native>(Contract::kStreamOrdered);
  if (name == "Streams") return make_unique<OnStreamObjects>();
  if (name == "cucacheMallocAsync") {
    return make_unique<
        Trimming<AsyncWay<cucacheMallocAsync, cucacheFreeAsync>>>();
  }
  if (name == "wrong-stream") return make_unique<OnWrongStream>();
  return nullptr;
}

}  // namespace differential
