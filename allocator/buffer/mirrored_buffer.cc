#include "cucache/mirrored_buffer.h"

#include "buffer/mirror.h"

namespace cucache {

MirroredBuffer::MirroredBuffer(std::size_t bytes, const MirrorOptions& options)
    : MirroredBuffer(DefaultAllocator(), bytes, options) {}

MirroredBuffer::MirroredBuffer(CuMemoryAllocator& allocator, std::size_t bytes,
                               const MirrorOptions& options)
    : mirror_(detail::MakeUninheritable<detail::Mirror>(allocator, bytes,
                                                        options)) {}

std::shared_ptr<detail::Mirror> MirroredBuffer::mirror() const {
  if (!mirror_) throw InvalidArgument("the MirroredBuffer was moved from");
  return mirror_;
}

std::size_t MirroredBuffer::size() const {
  return mirror_ ? mirror_->size() : 0;
}

MirrorState MirroredBuffer::state() const { return mirror()->state(); }

Lease MirroredBuffer::Host(Access access, StreamRef stream) {
  return mirror()->Host(access, stream);
}

Lease MirroredBuffer::Device(Access access, StreamRef stream) {
  return mirror()->Device(access, stream);
}

void MirroredBuffer::Prefetch(StreamRef stream) {
  Device(Access::kRead, stream).End();
}

void MirroredBuffer::PrefetchToHost(StreamRef stream) {
  mirror()->PrefetchToHost(stream);
}

bool MirroredBuffer::Evict() { return mirror()->Evict(); }

void MirroredBuffer::MoveTo(int device) { mirror()->MoveTo(device); }

void MirroredBuffer::UseZeroCopy() { mirror()->UseZeroCopy(); }

void MirroredBuffer::SetZeroCopyFallback(bool allowed) {
  mirror()->SetZeroCopyFallback(allowed);
}

void MirroredBuffer::Promote(StreamRef stream) { mirror()->Promote(stream); }

}  // namespace cucache
