// The entry point for libFuzzer; docs/traces.md has the command.
#include <cstdint>

#include "test/trace/fuzz_target.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                      std::size_t size) {
  cucache::trace::LoadOrRefuse({reinterpret_cast<const char*>(data), size});
  return 0;
}
