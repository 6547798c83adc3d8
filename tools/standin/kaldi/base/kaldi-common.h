// The little of Kaldi that cucache/kaldi.h leans on, for tests and benchmarks.
#pragma once

#include <cstdint>
#include <iostream>
#include <sstream>
#include <stdexcept>

namespace kaldi {

using BaseFloat = float;
using int32 = std::int32_t;
using int64 = std::int64_t;

struct KaldiFatalError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct FatalMessage {
  template <typename Text>
  [[noreturn]] void operator<<(const Text& text) {
    throw KaldiFatalError(text);
  }
};

}  // namespace kaldi

#define KALDI_ERR kaldi::FatalMessage()
#define KALDI_WARN std::cerr
#define KALDI_LOG std::clog
#define KALDI_ASSERT(condition) \
  if (!(condition)) KALDI_ERR << #condition
