// A plug-in with a private copy of the static library.
#include "cucache/allocator.h"

extern "C" void Work(std::size_t bytes) {
  cucache::Free(cucache::Malloc(bytes));
}
