#include "order/this_thread.h"

#include <utility>

#include "base/tags.h"
#include "cucache/tag.h"

namespace cucache {

constinit thread_local detail::ThreadState detail::this_thread
    [[gnu::tls_model("initial-exec")]] = {};

TagScope::TagScope(std::string_view name)
    : outer_(std::exchange(detail::this_thread.tag, detail::TagNumber(name))) {}

TagScope::~TagScope() { detail::this_thread.tag = outer_; }

}  // namespace cucache
