#include "cucache/virtual_buffer.h"

#include <string>

#include "packer/tenants.h"

namespace cucache {

void* VirtualRegion::data() const {
  if (!tenant_ || !tenant_->alive()) {
    throw InvalidArgument("the virtual buffer of this sub-region is dead");
  }
  return tenant_->Data() + offset_;
}

VirtualRegion VirtualRegion::SubRegion(std::size_t offset,
                                       std::size_t bytes) const {
  if (offset > bytes_ || bytes > bytes_ - offset) {
    throw InvalidArgument("a sub-region of " + std::to_string(bytes) +
                          " bytes at offset " + std::to_string(offset) +
                          " does not fit in " + std::to_string(bytes_));
  }
  return {tenant_, offset_ + offset, bytes};
}

VirtualBuffer& VirtualBuffer::operator=(VirtualBuffer&& other) noexcept {
  if (this != &other) {
    Reset();
    tenant_ = std::move(other.tenant_);
  }
  return *this;
}

void* VirtualBuffer::data() const {
  return tenant_ ? tenant_->Data() : nullptr;
}

std::size_t VirtualBuffer::size() const noexcept {
  return tenant_ ? tenant_->bytes : 0;
}

VirtualRegion VirtualBuffer::SubRegion(std::size_t offset,
                                       std::size_t bytes) const {
  if (!tenant_) {
    throw InvalidArgument("a dead virtual buffer has no sub-regions");
  }
  return VirtualRegion(tenant_, 0, size()).SubRegion(offset, bytes);
}

void VirtualBuffer::OnRebind(std::function<void(void*)> listener) noexcept {
  if (tenant_) tenant_->listener = std::move(listener);
}

void VirtualBuffer::Reset() noexcept {
  if (tenant_) std::exchange(tenant_, nullptr)->Leave();
}

}  // namespace cucache
