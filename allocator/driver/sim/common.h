// What every part of the simulated device shares.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "cucache/simulator.h"
#include "driver/status_text.h"

namespace cucache::detail::sim {

using Call = Simulator::Call;
using CaptureMode = Simulator::CaptureMode;
using Use = Simulator::Use;
using Violation = Simulator::Violation;
using Address = std::uintptr_t;
using DeviceSet = std::uint64_t;  // One bit for each device.

inline constexpr int kMaxDevices = 64;
inline constexpr std::size_t kPage = std::size_t{2} << 20;
inline constexpr std::size_t kPitchAlignment = 512;
inline constexpr std::size_t kMaxPitch = 0x7fffffff;

// CUDA errors that the allocator has no need to name.
inline constexpr Status kPeerUnsupported{217};
inline constexpr Status kIllegalState{401};
inline constexpr Status kPeerAlreadyEnabled{704};
inline constexpr Status kCaptureMerge{902};
inline constexpr Status kCaptureUnmatched{903};
inline constexpr Status kCaptureUnjoined{904};
inline constexpr Status kCaptureIsolation{905};
inline constexpr Status kCaptureWrongThread{908};

constexpr DeviceSet Only(int device) { return DeviceSet{1} << device; }
constexpr std::size_t RoundUp(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}
inline Address AddressOf(const void* pointer) {
  return reinterpret_cast<Address>(pointer);
}
inline void* PointerTo(Address address) {
  return reinterpret_cast<void*>(address);
}

inline std::string Hex(const void* pointer) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "%p", pointer);
  return text.data();
}

// "write of 256 bytes at 0x7f0000000100"
inline std::string Describe(const Use& use) {
  return (use.write ? "write of " : "read of ") + std::to_string(use.bytes) +
         " bytes at " + Hex(use.pointer);
}

class ViolationLog {
 public:
  void Add(Violation::Kind kind, std::string message) {
    if (found_.size() < kLimit) found_.push_back({kind, std::move(message)});
  }
  const std::vector<Violation>& found() const { return found_; }
  void Clear() { found_.clear(); }

 private:
  static constexpr std::size_t kLimit = 1000;
  std::vector<Violation> found_;
};

}  // namespace cucache::detail::sim
