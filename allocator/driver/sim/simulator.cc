// Simulator's devices and controls.
#include "cucache/simulator.h"

#include "cucache/error.h"
#include "driver/sim/machine.h"
#include "driver/status_text.h"

namespace cucache {

using detail::Failed;
using detail::sim::Machine;
using detail::sim::Only;

namespace {

void RequireDevice(const Machine& machine, int device) {
  if (!machine.Exists(device)) {
    throw InvalidArgument("the simulator has no device " +
                          std::to_string(device));
  }
}

}  // namespace

Simulator::Simulator(const SimulatorOptions& options) {
  if (options.devices < 1 || options.devices > detail::sim::kMaxDevices) {
    throw InvalidArgument("the simulator takes 1 to 64 devices, not " +
                          std::to_string(options.devices));
  }
  machine_ = std::make_unique<Machine>(options);
}

Simulator::~Simulator() = default;

Backend Simulator::backend() const { return Backend::kSim; }

std::string Simulator::Describe(Status status) const {
  return std::string(detail::StatusText(status)) + " (simulated CUDA error " +
         std::to_string(static_cast<int>(status)) + ")";
}

Status Simulator::DeviceCount(int* count) {
  const Status status = machine_->calls.Enter(Call::kDeviceCount);
  if (!Failed(status)) *count = machine_->options.devices;
  return status;
}

Status Simulator::CurrentDevice(int* device) {
  const Status status = machine_->calls.Enter(Call::kCurrentDevice);
  if (!Failed(status)) *device = machine_->calls.thread().device;
  return status;
}

Status Simulator::SetDevice(int device) {
  const Status status = machine_->Enter(Call::kSetDevice, device);
  if (!Failed(status)) {
    detail::sim::Thread& thread = machine_->calls.thread();
    thread.device = device;
    thread.foreign_context = false;
  }
  return status;
}

Status Simulator::GetDeviceInfo(int device, DeviceInfo* info) {
  const Status status = machine_->calls.Enter(Call::kGetDeviceInfo);
  if (Failed(status)) return status;
  if (!machine_->Exists(device)) return Status::kInvalidDevice;
  const SimulatorOptions& options = machine_->options;
  *info = {.name = "Simulated device",
           .total_bytes = options.capacity,
           .texture_alignment = detail::sim::kPitchAlignment,
           .compute_major = 9,
           .compute_minor = 0,
           .managed_memory = options.managed_memory,
           .concurrent_managed_access =
               options.managed_memory && options.concurrent_managed_access};
  return Status::kSuccess;
}

Status Simulator::MemoryInfo(int device, std::size_t* free_bytes,
                             std::size_t* total_bytes) {
  return machine_->Run(Call::kMemoryInfo, device, [&] {
    *free_bytes = machine_->memory.FreeBytes(device);
    *total_bytes = machine_->options.capacity;
    return Status::kSuccess;
  });
}

bool Simulator::HasContext(int device) { return machine_->HasContext(device); }

std::uint64_t Simulator::ContextId(int device) {
  machine_->calls.Enter(Call::kOther);
  return HasContext(device) ? machine_->resets[device] + std::uint64_t{1} : 0;
}

bool Simulator::PeerReaches(int device, const void* pointer, int peer) {
  Machine& m = *machine_;
  m.calls.Enter(Call::kOther);
  const std::lock_guard lock(m.mutex);
  return m.memory.DeviceAt(pointer) == device &&
         m.memory.IsOpenTo(peer, pointer);
}

Status Simulator::CheckContext() {
  machine_->calls.Enter(Call::kOther);
  return machine_->calls.thread().foreign_context ? Status::kForeignContext
                                                  : Status::kSuccess;
}

Status Simulator::SynchronizeDevice(int device) {
  Machine& m = *machine_;
  if (!m.options.checked) return m.Enter(Call::kSynchronizeDevice, device);
  return m.Run(Call::kSynchronizeDevice, device,
               [&] { return m.streams.SynchronizeDevice(device); });
}

Status Simulator::EnablePeerAccess(int device, int peer) {
  Machine& m = *machine_;
  return m.Run(Call::kEnablePeerAccess, device, [&] {
    if (!m.Exists(peer) || peer == device) return Status::kInvalidDevice;
    if (!m.options.peer_access) return detail::sim::kPeerUnsupported;
    detail::sim::DeviceSet& peers = m.memory.device(device).peers;
    if ((peers & Only(peer)) != 0) return detail::sim::kPeerAlreadyEnabled;
    peers |= Only(peer);
    m.CreateContext(peer);
    return Status::kSuccess;
  });
}

Status Simulator::ResetDevice(int device) {
  Machine& m = *machine_;
  return m.Run(Call::kResetDevice, device, [&] {
    m.streams.ResetDevice(device);
    m.memory.ResetDevice(device);
    m.contexts &= ~Only(device);
    ++m.resets[device];
    return Status::kSuccess;
  });
}

const SimulatorOptions& Simulator::options() const { return machine_->options; }

void Simulator::FinishWork() {
  const std::lock_guard lock(machine_->mutex);
  machine_->work.FinishAll();
}

std::size_t Simulator::UnfinishedWork() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->work.size();
}

void Simulator::SetExternalUse(int device, std::size_t bytes) {
  RequireDevice(*machine_, device);
  const std::lock_guard lock(machine_->mutex);
  machine_->memory.device(device).external = bytes;
}

void Simulator::SetForeignContext(bool foreign) {
  machine_->calls.thread().foreign_context = foreign;
}

std::vector<Simulator::Violation> Simulator::Violations() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->log.found();
}

void Simulator::ClearViolations() {
  const std::lock_guard lock(machine_->mutex);
  machine_->log.Clear();
}

std::uint64_t Simulator::Calls(Call call) const {
  return machine_->calls.Count(call, call);
}

std::uint64_t Simulator::TotalCalls() const {
  return machine_->calls.Count(Call::kDeviceCount, Call::kOther);
}

std::uint64_t Simulator::DriverCalls() const {
  return machine_->calls.Count(Call::kAllocate, Call::kUnmap);
}

std::size_t Simulator::HeldBytes(int device, MemoryKind kind) const {
  RequireDevice(*machine_, device);
  const std::lock_guard lock(machine_->mutex);
  return machine_->memory.account(device, kind).held;
}

std::size_t Simulator::PeakHeldBytes(int device, MemoryKind kind) const {
  RequireDevice(*machine_, device);
  const std::lock_guard lock(machine_->mutex);
  return machine_->memory.account(device, kind).peak;
}

CallCosts Simulator::Costs() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->ledger.Total(machine_->calls);
}

void Simulator::ResetCounts() {
  const std::lock_guard lock(machine_->mutex);
  machine_->calls.ResetCounts();
  machine_->ledger.Reset();
  for (int i = 0; i < machine_->options.devices; ++i) {
    for (auto& account : machine_->memory.device(i).accounts) {
      account.peak = account.held;
    }
  }
}

std::size_t Simulator::LiveAllocations() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->memory.live();
}

std::size_t Simulator::LiveStreams() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->streams.live_streams();
}

std::size_t Simulator::LiveEvents() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->streams.live_events();
}

void Simulator::FailNthCall(std::uint64_t nth, Status status) {
  machine_->calls.Fail(std::nullopt, status, nth, 1);
}

void Simulator::FailCall(Call call, Status status, std::uint64_t nth,
                         std::uint64_t times) {
  machine_->calls.Fail(call, status, nth, times);
}

void Simulator::SetStickyError(Status status) {
  machine_->calls.SetSticky(status);
}

void Simulator::ClearFailures() { machine_->calls.ClearFailures(); }

std::uint64_t Simulator::InjectedFailures() const {
  return machine_->calls.injected();
}

void Simulator::SetHook(std::function<void(Call)> hook) {
  machine_->calls.SetHook(std::move(hook));
}

}  // namespace cucache
