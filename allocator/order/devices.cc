#include "order/devices.h"

#include "cucache/error.h"

namespace cucache::detail {

void Devices::FindDriver() {
  const std::lock_guard lock(mutex_);
  if (driver_ != nullptr) return;
  auto found = options_.driver ? options_.driver : GetDriver(options_.backend);
  if (options_.nvtx && !found->CanAnnounce()) {
    throw InvalidArgument(
        "nvtx (CUCACHE_NVTX) needs a build of cucache whose toolkit has "
        "nvtx3/nvToolsExtMem.h; cache_memory=0 serves a checker without it");
  }
  driver_ = std::move(found);
  has_driver_.store(true, std::memory_order_release);
}

int Devices::Start() {
  started_ = true;
  driver();
  const std::lock_guard lock(mutex_);
  if (count_ == 0) {
    int count = 0;
    Status status = driver_->DeviceCount(&count);
    if (status == Status::kSuccess && count == 0) status = Status::kNoDevice;
    driver_->Check(status, "find a GPU");
    for (int device = std::ssize(timelines_); device < count; ++device) {
      timelines_.push_back({Timeline::Make(driver_, device, Role::kDefaults),
                            Timeline::MakeWhole(driver_, device, count)});
    }
    contexts_ = std::vector<std::atomic<std::uint64_t>>(count);
    count_.store(count, std::memory_order_release);
  }
  return count_;
}

int Devices::AskCurrent() {
  int device = 0;
  driver_->Check(driver_->CurrentDevice(&device), "find the current device");
  return device;
}

int Devices::Serving() {
  if (options_.device >= 0) return Choose(options_.device);
  if (options_.device == kCurrentDevice) return Current();
  int first = first_;
  if (first < 0) first_.compare_exchange_strong(first, Current());
  return first_;
}

bool Devices::AlwaysServing(int device) {
  if (options_.device >= 0) return device == options_.device;
  return count() == 1 || (options_.device == kFirstDevice && device == first_);
}

int Devices::Choose(int device) {
  if (device == -1) return Serving();
  if (device < 0 || device >= count()) {
    throw InvalidArgument("there is no device " + std::to_string(device) +
                          "; the devices are 0 to " +
                          std::to_string(count() - 1));
  }
  return device;
}

std::vector<std::shared_ptr<Timeline>> Devices::InUse() {
  std::vector<std::shared_ptr<Timeline>> all;
  ListInUse(&all);
  return all;
}

void Devices::ListInUse(std::vector<std::shared_ptr<Timeline>>* all) {
  for (int i = 0; i < known_count(); ++i) {
    if (driver_->HasContext(i)) all->push_back(Timelines(i).whole);
  }
}

Status Devices::WaitForAll() {
  for (int device = 0; device < known_count(); ++device) {
    if (!driver_->HasContext(device)) continue;
    Timeline& whole = *Timelines(device).whole;
    const Status status = whole.Wait(whole.now());
    if (status != Status::kSuccess) return status;
  }
  return Status::kSuccess;
}

Timeline* Devices::OtherDefaults(int device) {
  const int current = Current();
  return current != device && driver_->HasContext(current)
             ? Timelines(current).defaults.get()
             : nullptr;
}

}  // namespace cucache::detail
