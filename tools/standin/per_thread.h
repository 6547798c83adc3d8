// What the code that other_calls.py writes needs from the rest of the stand-in.
#pragma once

#include <cuda_runtime_api.h>

#include <utility>

namespace standin {

// To a file compiled for per-thread default streams, null is the thread's own.
inline cudaStream_t Own(cudaStream_t stream) {
  return stream == nullptr ? cudaStreamPerThread : stream;
}

// The stream of a call that takes none, such as cudaMemcpy.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local cudaStream_t
    implicit_stream = nullptr;

class OnOwnStream {
 public:
  OnOwnStream()
      : before_(std::exchange(implicit_stream, cudaStreamPerThread)) {}
  OnOwnStream(const OnOwnStream&) = delete;
  OnOwnStream& operator=(const OnOwnStream&) = delete;
  ~OnOwnStream() { implicit_stream = before_; }

 private:
  cudaStream_t before_;
};

// Says so on stderr, and fails with cudaErrorNotSupported.
cudaError_t NotModelled(const char* call);

}  // namespace standin
