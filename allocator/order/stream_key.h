// The number by which a pool knows a stream. It is never reused, unlike a
// cudaStream_t, and its low bits say what kind of stream it is.
#pragma once

#include <atomic>
#include <cstdint>

namespace cucache::detail {

using StreamKey = std::uint64_t;

enum class Role : std::uint8_t {
  kIdle,    // No stream: memory that no work is using.
  kThread,  // One thread's default stream, which may be legacy or per-thread.
  // All default streams of a device. The legacy stream follows them all, so it
  // is this one too.
  kDefaults,
  kStream,  // A cucache::Stream.
  kRaw,     // A cudaStream_t, usable only during the call that supplies it.
  kDevice,  // Any stream of a device: all that is known of the work.
  kGraph,   // A stream within a graph's capture.
  kHandle,  // Not a key, but the hit's name for a long-lived cudaStream_t.
};

constexpr StreamKey MakeKey(Role role, std::uint64_t serial) {
  return serial << 3 | static_cast<std::uint64_t>(role);
}
constexpr Role RoleOf(StreamKey key) { return static_cast<Role>(key & 7); }
constexpr std::uint64_t SerialOf(StreamKey key) { return key >> 3; }
constexpr bool IsDefault(StreamKey key) {
  return RoleOf(key) == Role::kThread || RoleOf(key) == Role::kDefaults;
}

// Every pool has one of each of these.
inline constexpr StreamKey kIdleKey = MakeKey(Role::kIdle, 1);
inline constexpr StreamKey kDefaultsKey = MakeKey(Role::kDefaults, 2);
inline constexpr StreamKey kDeviceKey = MakeKey(Role::kDevice, 3);

// No two handles get one name, and the name's low bits vary where theirs do
// not.
inline StreamKey NameOfHandle(const void* handle) {
  const auto bits = reinterpret_cast<std::uintptr_t>(handle);
  return MakeKey(Role::kHandle, bits ^ (bits >> 8) ^ (bits >> 16));
}

inline StreamKey NewKey(Role role) {
  static constinit std::atomic<std::uint64_t> serial{SerialOf(kDeviceKey)};
  return MakeKey(role, ++serial);
}

}  // namespace cucache::detail
