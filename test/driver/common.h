#pragma once

#include <cstddef>
#include <string>

#include "cucache/types.h"
#include "test/support/catch.h"

#define OK(...) REQUIRE((__VA_ARGS__) == cucache::Status::kSuccess)

inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kPage = 2 * kMiB;
inline constexpr cucache::MemoryKind kDevice = cucache::MemoryKind::kDevice;

// Makes the things that tests need, on any driver.
template <typename Driver>
char* NewMemory(Driver& driver, std::size_t bytes, int device = 0,
                cucache::MemoryKind kind = kDevice) {
  void* pointer = nullptr;
  OK(driver.Allocate(device, kind, bytes, &pointer));
  return static_cast<char*>(pointer);
}

template <typename Driver>
cucache::StreamHandle NewStream(Driver& driver, int device = 0) {
  cucache::StreamHandle stream = nullptr;
  OK(driver.CreateStream(device, &stream));
  return stream;
}

template <typename Driver>
cucache::EventHandle NewEvent(Driver& driver, int device = 0) {
  cucache::EventHandle event = nullptr;
  OK(driver.CreateEvent(device, &event));
  return event;
}
