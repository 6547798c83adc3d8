// Runs another library's allocating call, which cannot use the memory that
// cucache has cached. If it runs out, the cache is trimmed and it is run again.
//
//   cufftResult result = cucache::RetryAfterTrim({CUFFT_ALLOC_FAILED}, [&] {
//     return cufftPlan1d(&plan, size, CUFFT_C2C, batch);
//   });
#pragma once

#include <algorithm>
#include <initializer_list>
#include <new>
#include <type_traits>

#include "cucache/allocator.h"

namespace cucache {

// For a call that returns a code, of which those in `out_of_memory` mean that
// it ran out. Returns the last code. There is no second try if the cache had
// nothing to give back.
template <typename Call>
auto RetryAfterTrim(
    CuMemoryAllocator& allocator,
    std::initializer_list<std::invoke_result_t<Call&>> out_of_memory,
    Call call) {
  const auto code = call();
  const bool ran_out =
      std::count(out_of_memory.begin(), out_of_memory.end(), code) != 0;
  return ran_out && allocator.Trim() != 0 ? call() : code;
}

// For a call that throws `Exhausted` when it runs out.
template <typename Exhausted = std::bad_alloc, typename Call>
decltype(auto) RetryAfterTrim(CuMemoryAllocator& allocator, Call call) {
  try {
    return call();
  } catch (const Exhausted&) {
    if (allocator.Trim() == 0) throw;
  }
  return call();
}

// The same two, trimming DefaultAllocator().
template <typename Call>
auto RetryAfterTrim(
    std::initializer_list<std::invoke_result_t<Call&>> out_of_memory,
    Call call) {
  return RetryAfterTrim(DefaultAllocator(), out_of_memory, call);
}

template <typename Exhausted = std::bad_alloc, typename Call>
decltype(auto) RetryAfterTrim(Call call) {
  return RetryAfterTrim<Exhausted>(DefaultAllocator(), call);
}

}  // namespace cucache
