// What library.cc offers, under each of its two names.
#pragma once

#include "cucache/allocator.h"

struct Library {
  void* (*allocate)(std::size_t bytes);
  void (*free)(void* pointer);
  cucache::CuMemoryAllocator& (*allocator)();
};

[[gnu::visibility("default")]] extern const Library first;
[[gnu::visibility("default")]] extern const Library second;
