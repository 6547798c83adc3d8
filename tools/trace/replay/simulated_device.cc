#include "trace/replay/simulated_device.h"

#include "trace/trace.h"

namespace cucache::trace {
namespace {

SimulatorOptions TimingMode(int devices, std::size_t capacity) {
  SimulatorOptions options;
  options.devices = devices;
  if (capacity != 0) options.capacity = capacity;
  options.checked = false;
  options.pinned_capacity = SIZE_MAX / 2;  // No file gives the host's size.
  options.prices = Prices::FromEnvironment();
  return options;
}

}  // namespace

SimulatedDevice::SimulatedDevice(int devices, std::size_t capacity)
    : Simulator(TimingMode(devices, capacity)) {}

SimulatedDevice::StreamName SimulatedDevice::NameOf(StreamHandle stream) {
  return {stream, stream == PerThreadStream() ? std::this_thread::get_id()
                                              : std::thread::id()};
}

void SimulatedDevice::SetCapture(StreamHandle stream, std::uint64_t capture) {
  captures_.erase(NameOf(stream));
  if (capture != 0) captures_.emplace(NameOf(stream), capture);
}

Status SimulatedDevice::QueryCapture(int device, StreamHandle stream,
                                     CaptureInfo* info) {
  const Status status = Simulator::QueryCapture(device, stream, info);
  if (captures_.empty()) return status;
  const auto found = captures_.find(NameOf(stream));
  if (found != captures_.end()) {
    info->capturing = true;
    info->id = found->second;
  }
  return status;
}

Status SimulatedDevice::AttachToCapture(int /*device*/, StreamHandle stream,
                                        std::shared_ptr<void> token) {
  const auto found = captures_.find(NameOf(stream));
  if (found == captures_.end()) return Status::kCaptureInvalidated;
  tokens_.emplace(found->second, std::move(token));
  return Status::kSuccess;
}

Status SimulatedDevice::Watch(Status status, int device, std::size_t bytes) {
  if (status == Status::kOutOfMemory &&
      DriverFootprint(bytes) <= options().capacity - HeldBytes(device)) {
    host_refused_ = true;
  }
  return status;
}

Status SimulatedDevice::Allocate(int device, MemoryKind kind, std::size_t bytes,
                                 void** pointer) {
  return Watch(Simulator::Allocate(device, kind, bytes, pointer), device,
               kind == MemoryKind::kDevice ? bytes : 0);
}

Status SimulatedDevice::AllocatePitch(int device, std::size_t row_bytes,
                                      std::size_t rows, void** pointer,
                                      std::size_t* pitch) {
  return Watch(
      Simulator::AllocatePitch(device, row_bytes, rows, pointer, pitch), device,
      LiveBytes(row_bytes, rows));
}

Status SimulatedDevice::ReserveAddresses(int device, std::size_t bytes,
                                         void** address) {
  return Watch(Simulator::ReserveAddresses(device, bytes, address), device, 0);
}

}  // namespace cucache::trace
