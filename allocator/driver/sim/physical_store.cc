#include "driver/sim/physical_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace cucache::detail::sim {

PhysicalStore::~PhysicalStore() {
  if (file_ >= 0) close(file_);
}

bool PhysicalStore::Take(std::size_t bytes, PhysicalAddress* start) {
  if (owner_ != getpid()) {
    const int file = memfd_create("cucache-simulator", MFD_CLOEXEC);
    if (file < 0) return false;
    if (file_ >= 0) close(file_);
    file_ = file;
    owner_ = getpid();
    first_ = end_;
  }
  if (ftruncate(file_, static_cast<off_t>(end_ + bytes)) != 0) return false;
  *start = std::exchange(end_, end_ + bytes);
  return true;
}

bool PhysicalStore::Attach(Address address, std::size_t bytes,
                           PhysicalAddress start) const {
  return start >= first_ &&
         mmap(PointerTo(address), bytes, PROT_READ | PROT_WRITE,
              MAP_SHARED | MAP_FIXED, file_,
              static_cast<off_t>(start)) != MAP_FAILED;
}

void PhysicalStore::Detach(Address address, std::size_t bytes) {
  void* plain =
      mmap(PointerTo(address), bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  // The same advice as its neighbours have, so that the kernel merges them.
  if (plain != MAP_FAILED) madvise(plain, bytes, MADV_NOHUGEPAGE);
}

void PhysicalStore::Give(PhysicalAddress start, std::size_t bytes) const {
  if (owner_ != getpid() || start < first_) return;
  fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(start), static_cast<off_t>(bytes));
}

}  // namespace cucache::detail::sim
