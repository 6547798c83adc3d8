// Memory and events that are shared between real processes.
//
// Exported pages move into a sparse memory file, where a byte's offset is its
// address. An importer opens that file through /proc, and maps the same pages.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

constexpr Status kOwnHandle{cudaErrorDeviceUninitialized};
constexpr Status kMapFailed{cudaErrorMapBufferObjectFailed};

// The bytes of a cudaIpcMemHandle_t.
struct SharedName {
  pid_t process;
  int file;
  // While the allocation lives, the file's byte at this offset is not zero.
  off_t serial;
  sim::Address start;
  std::size_t bytes;

  auto operator<=>(const SharedName&) const = default;
};
static_assert(sizeof(SharedName) <= sizeof(cudaIpcMemHandle_t));

std::size_t HostPage() { return sysconf(_SC_PAGESIZE); }

// The machine's lock guards it.
struct Sharing {
  int file = memfd_create("cucache-standin-ipc", MFD_CLOEXEC);
  off_t exports = 0;
  // How many exported allocations lie on each page that is in the file.
  std::map<sim::Address, int> page_users;
  std::map<SharedName, void*> imported;
};
Sharing& Shared() {
  static auto& sharing = *new Sharing;
  return sharing;
}

// Keeps an allocation's pages in the file until it is released.
class Export {
 public:
  explicit Export(const sim::Allocation& allocation)
      : name_{getpid(), Shared().file, ++Shared().exports, allocation.start,
              allocation.bytes} {
    const auto end = static_cast<off_t>(EndPage());
    // Unlike ftruncate, this never shortens the file.
    good_ = fallocate(name_.file, 0, end, 1) == 0 && Mark(1);
    for (sim::Address page = FirstPage(); page < EndPage(); page += page_) {
      if (++Shared().page_users[page] == 1) good_ = good_ && Store(page);
    }
    good_ = good_ &&
            mmap(sim::PointerTo(FirstPage()), EndPage() - FirstPage(),
                 PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, name_.file,
                 static_cast<off_t>(FirstPage())) != MAP_FAILED;
  }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;

  // An importer that has not closed the handle is left with zeros.
  ~Export() {
    Mark(0);
    const sim::Address first = sim::RoundUp(name_.start, page_);
    const sim::Address end = (name_.start + name_.bytes) / page_ * page_;
    if (first < end) Withdraw(first, end - first);
    for (sim::Address page = FirstPage(); page < EndPage(); page += page_) {
      if (--Shared().page_users[page] > 0) continue;
      Shared().page_users.erase(page);
      if (page >= first && page < end) continue;
      // Small allocations share a page, and the neighbours keep their bytes.
      const auto* bytes = static_cast<char*>(sim::PointerTo(page));
      const std::string kept(bytes, page_);
      Withdraw(page, page_);
      std::memcpy(sim::PointerTo(page), kept.data(), page_);
    }
  }

  bool good() const { return good_; }
  const SharedName& name() const { return name_; }

 private:
  sim::Address FirstPage() const { return name_.start / page_ * page_; }
  sim::Address EndPage() const {
    return sim::RoundUp(name_.start + name_.bytes, page_);
  }
  bool Mark(char live) const {
    return pwrite(name_.file, &live, 1, name_.serial) == 1;
  }
  // A page of zeros stays a hole, so untouched memory still costs nothing.
  bool Store(sim::Address page) const {
    const auto* bytes = static_cast<char*>(sim::PointerTo(page));
    return (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, page_ - 1) == 0) ||
           pwrite(name_.file, bytes, page_, static_cast<off_t>(page)) > 0;
  }
  void Withdraw(sim::Address start, std::size_t bytes) const {
    sim::PhysicalStore::Detach(start, bytes);
    fallocate(name_.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(start), static_cast<off_t>(bytes));
  }

  const std::size_t page_ = HostPage();
  SharedName name_;
  bool good_ = false;
};

// Another process's allocation, mapped here.
struct Import {
  SharedName name;
  void* pages;
  std::size_t bytes;
  int opened = 1;

  ~Import() {
    munmap(pages, bytes);
    Shared().imported.erase(name);
  }
};

// As on a GPU, a pointer into an allocation gives the handle of its start.
Status ExportAround(sim::Machine& m, void* pointer, SharedName* name) {
  const sim::Allocation* around = m.memory.Around(pointer);
  if (around == nullptr || around->kind != MemoryKind::kDevice ||
      (around->origin != sim::Origin::kPlain &&
       around->origin != sim::Origin::kPitched)) {
    return Status::kInvalidValue;
  }
  sim::Allocation& allocation = *m.memory.At(sim::PointerTo(around->start));
  if (!allocation.companion) {
    const auto made = std::make_shared<Export>(allocation);
    if (!made->good()) return kMapFailed;
    allocation.companion = made;
  }
  *name = static_cast<Export*>(allocation.companion.get())->name();
  return Status::kSuccess;
}

// Opening a handle again gives the same address, and counts a reference.
Status OpenShared(sim::Machine& m, int device, const SharedName& name,
                  void** pointer) {
  if (name.process == getpid()) return kOwnHandle;
  if (const auto known = Shared().imported.find(name);
      known != Shared().imported.end()) {
    *pointer = known->second;
    ++static_cast<Import*>(m.memory.At(*pointer)->companion.get())->opened;
    return Status::kSuccess;
  }
  const std::string path = "/proc/" + std::to_string(name.process) + "/fd/" +
                           std::to_string(name.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return Status::kInvalidHandle;
  const std::size_t offset = name.start % HostPage();
  void* pages = MAP_FAILED;
  if (char live = 0; pread(file, &live, 1, name.serial) == 1 && live != 0) {
    pages = mmap(nullptr, offset + name.bytes, PROT_READ | PROT_WRITE,
                 MAP_SHARED, file, static_cast<off_t>(name.start - offset));
  }
  close(file);
  if (pages == MAP_FAILED) return Status::kInvalidHandle;
  *pointer = Shared().imported[name] = static_cast<char*>(pages) + offset;
  m.memory.Adopt(device, MemoryKind::kDevice, *pointer, name.bytes)->companion =
      std::shared_ptr<Import>(new Import{name, pages, offset + name.bytes});
  return Status::kSuccess;
}

Status CloseShared(sim::Machine& m, void* pointer) {
  const sim::Allocation* allocation = m.memory.At(pointer);
  if (allocation == nullptr || allocation->origin != sim::Origin::kAdopted ||
      !allocation->companion) {
    return Status::kInvalidValue;
  }
  if (--static_cast<Import*>(allocation->companion.get())->opened == 0) {
    m.work.FinishAll();
    m.memory.Disown(*allocation);
  }
  return Status::kSuccess;
}

}  // namespace
}  // namespace standin

extern "C" {

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return standin::Locked([&](standin::sim::Machine& m, int) {
    standin::SharedName name{};
    const standin::Status status = standin::ExportAround(m, pointer, &name);
    *handle = {};
    std::memcpy(handle, &name, sizeof(name));
    return status;
  });
}
cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle,
                                 unsigned) {
  return standin::Locked([&](standin::sim::Machine& m, int device) {
    standin::SharedName name{};
    std::memcpy(&name, &handle, sizeof(name));
    return standin::OpenShared(m, device, name, pointer);
  });
}
cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return standin::Locked([&](standin::sim::Machine& m, int) {
    return standin::CloseShared(m, pointer);
  });
}

// Recording such an event runs the work before it, so to the other process it
// is always complete.
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle,
                                  cudaEvent_t event) {
  return standin::Locked([&](standin::sim::Machine& m, int) {
    const standin::sim::Event* found = m.streams.Find(event);
    if (found == nullptr || (found->flags & cudaEventInterprocess) == 0) {
      return standin::Status::kInvalidHandle;
    }
    *handle = {};
    const pid_t process = getpid();
    std::memcpy(handle, &process, sizeof(process));
    return standin::Status::kSuccess;
  });
}
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event,
                                   cudaIpcEventHandle_t handle) {
  pid_t process = 0;
  std::memcpy(&process, &handle, sizeof(process));
  if (process == getpid()) return standin::Refuse(standin::kOwnHandle);
  return cudaEventCreateWithFlags(
      event, cudaEventInterprocess | cudaEventDisableTiming);
}

}  // extern "C"
