// The public calls that have no fast path.
#include <iostream>

#include "api/engine.h"
#include "cucache/allocator.h"

namespace cucache {

void CuMemoryAllocator::RecordStream(void* pointer, StreamRef stream) {
  engine_->RecordStream(pointer, stream);
}

std::size_t CuMemoryAllocator::Trim(std::size_t floor) {
  return engine_->Trim(floor);
}

void CuMemoryAllocator::BeforeDeviceReset(int device) {
  engine_->BeforeDeviceReset(device);
}

std::uint64_t CuMemoryAllocator::AddPressureCallback(PressureCallback callback,
                                                     PressureStage stage) {
  return engine_->pressure().Add(std::move(callback), stage);
}

void CuMemoryAllocator::RemovePressureCallback(std::uint64_t id) {
  // A forked child calls none, and would wait for threads that it lacks.
  if (!engine_->forked()) engine_->pressure().Remove(id);
}

CuAllocatorStats CuMemoryAllocator::GetStats(int device,
                                             MemoryKind kind) const {
  return engine_->Stats(device, kind);
}

std::vector<CuAllocatorStats> CuMemoryAllocator::GetAllStats() const {
  return engine_->AllStats();
}

std::vector<BlockInfo> CuMemoryAllocator::LiveBlocks() const {
  return engine_->Blocks(true);
}

std::vector<BlockInfo> CuMemoryAllocator::Blocks() const {
  return engine_->Blocks(false);
}

std::optional<BlockInfo> CuMemoryAllocator::FindBlock(
    const void* pointer) const {
  return engine_->FindBlock(pointer);
}

bool CuMemoryAllocator::Owns(const void* pointer) const {
  return engine_->Owns(pointer);
}

bool CuMemoryAllocator::CanAllocate(std::size_t bytes, int device,
                                    MemoryKind kind) {
  return engine_->CanAllocate(bytes, device, kind);
}

void CuMemoryAllocator::PrintMemoryUsage() const {
  PrintMemoryUsage(std::cerr);
}

void CuMemoryAllocator::PrintMemoryUsage(std::ostream& out,
                                         ReportFormat format) const {
  const detail::Usage usage = engine_->GetUsage();
  out << (format == ReportFormat::kJson ? FormatJson(usage)
                                        : FormatText(usage));
}

void CuMemoryAllocator::SelfCheck() const {
  engine_->devices().ForEachPool([](detail::Pool& pool) { pool.SelfCheck(); });
}

const CuAllocatorOptions& CuMemoryAllocator::options() const {
  return engine_->options();
}

const std::shared_ptr<Driver>& CuMemoryAllocator::driver() const {
  return engine_->devices().driver();
}

int CuMemoryAllocator::DeviceOf(StreamRef stream) {
  detail::Devices& devices = engine_->devices();
  if (stream.form() == StreamRef::Form::kNone) return devices.Serving();
  return devices.Resolve(stream, -1, false).device;
}

std::size_t CuMemoryAllocator::PitchAlignment(int device) {
  detail::Devices& devices = engine_->devices();
  return devices.PitchAlignment(devices.Choose(device));
}

void* Allocate(const Request& request, std::size_t* pitch) {
  return DefaultAllocator().Allocate(request, pitch);
}

void RecordStream(void* pointer, StreamRef stream) {
  DefaultAllocator().RecordStream(pointer, stream);
}

std::size_t Trim(std::size_t floor) { return DefaultAllocator().Trim(floor); }

void BeforeDeviceReset(int device) {
  DefaultAllocator().BeforeDeviceReset(device);
}

CuAllocatorStats GetStats(int device, MemoryKind kind) {
  return DefaultAllocator().GetStats(device, kind);
}

void PrintMemoryUsage() { DefaultAllocator().PrintMemoryUsage(); }

}  // namespace cucache
