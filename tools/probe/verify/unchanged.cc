// A program that knows only cudaMalloc and cudaFree. It is linked once with the
// link wrapper, and once without, for `cucache run`.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "tools/probe/verify/job.h"

namespace verify {
namespace {

// Null unless cucache has been loaded.
using Owns = int (*)(const void*);
Owns FindOwns() {
  void* library = dlopen("libcucache.so.0", RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr
             ? reinterpret_cast<Owns>(dlsym(library, "cucacheOwns"))
             : nullptr;
}

class UnchangedClient final : public Client {
 public:
  // The asynchronous mode is for programs that keep to their default streams.
  cudaStream_t OpenStream() override {
    return mode_ == "async" ? cudaStreamPerThread : NewStream();
  }
  void* Malloc(std::size_t bytes, cudaStream_t) override {
    void* pointer = nullptr;
    Must(cudaMalloc(&pointer, bytes), "allocate");
    if (owns_ == nullptr || owns_(pointer) == 0) {
      throw std::runtime_error("cudaMalloc did not reach cucache");
    }
    return pointer;
  }
  void Free(void* pointer, cudaStream_t) override {
    Must(cudaFree(pointer), "free");
  }

  const std::string& mode() const { return mode_; }

 private:
  static std::string ModeFromEnvironment() {
    const char* mode = std::getenv("CUCACHE_FREE_MODE");
    return mode != nullptr ? mode : "wait";
  }

  const std::string mode_ = ModeFromEnvironment();
  const Owns owns_ = FindOwns();
};

void VerifyUnchanged(Checker& checker, Fault fault) {
  UnchangedClient client;
  RunRandomTest(client, checker, fault);
  checker.Finish("free mode " + client.mode());
}

}  // namespace
}  // namespace verify

int main(int argc, char** argv) {
  return verify::RunJob(argc, argv, {{"streams", verify::VerifyUnchanged}});
}
