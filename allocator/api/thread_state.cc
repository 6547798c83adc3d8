#include "api/thread_state.h"

#include <pthread.h>

#include <utility>

#include "base/tags.h"
#include "cucache/tag.h"

namespace cucache {
namespace detail {
namespace {

// A pthread key's destructor, unlike a thread_local's, runs after those of the
// user's thread_locals, which may free blocks, and never runs for main().
void OnThreadExit(void* value) {
  const std::unique_ptr<std::shared_ptr<ThreadToken>> token(
      static_cast<std::shared_ptr<ThreadToken>*>(value));
  thread_state = {};
  (*token)->exited = true;
}

}  // namespace

constinit thread_local ThreadState thread_state
    [[gnu::tls_model("initial-exec")]] = {};

ThreadToken& ThisThread() {
  if (thread_state.token == nullptr) [[unlikely]] {
    static const pthread_key_t key = [] {
      pthread_key_t created{};
      pthread_key_create(&created, OnThreadExit);
      return created;
    }();
    auto* token =
        new std::shared_ptr<ThreadToken>(std::make_shared<ThreadToken>());
    pthread_setspecific(key, token);
    thread_state.token = token->get();
  }
  return *thread_state.token;
}

}  // namespace detail

TagScope::TagScope(std::string_view name)
    : outer_(std::exchange(detail::thread_state.tag, detail::TagNumber(name))) {
}

TagScope::~TagScope() { detail::thread_state.tag = outer_; }

}  // namespace cucache
