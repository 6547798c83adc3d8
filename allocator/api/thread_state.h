// What threads and Streams remember, so that a hit looks nothing up.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "pool/pool.h"

namespace cucache::detail {

// The pool that a thread last used with a cudaStream_t.
struct HandleBinding {
  std::uint64_t key;
  Pool* pool;
  Lane* lane;  // The thread's own, for a default handle.
};

// A thread's last pool and lane. They may be used while a key equals its
// engine's; no engine's key is 0.
struct ThreadState {
  // 0 where the current device must be asked first.
  std::uint64_t malloc_key;
  std::uint64_t free_key;
  Pool* pool;
  Lane* lane;
  ThreadToken* token;
  std::uint32_t tag;
  HandleBinding default_handle;
  HandleBinding created_handle;
};

// The initial-exec model makes this one load, even in a shared library.
extern constinit thread_local ThreadState thread_state
    [[gnu::tls_model("initial-exec")]];

ThreadToken& ThisThread();

struct StreamState {
  std::atomic<std::uint64_t> key{0};  // Set once, after the next two.
  Pool* pool = nullptr;
  Lane* lane = nullptr;

  std::atomic_flag binding;  // Taken by the thread that will set `key`.
  std::shared_ptr<Timeline> timeline;
  StreamHandle handle = nullptr;
  bool owns_handle = false;
  std::uint64_t forks = 0;  // ForkCount() when it was made.

  ~StreamState();
};

}  // namespace cucache::detail
