#include "cucache/context.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "buffer/bindings.h"
#include "cucache/driver.h"

namespace cucache {
namespace {

using std::to_string;

void CheckPrimary(Driver& driver) {
  driver.Check(driver.CheckContext(), "use a cucache::Context");
}

std::vector<DeviceInfo> Survey(Driver& driver) {
  int count = 0;
  driver.Check(driver.DeviceCount(&count), "find a GPU");
  std::vector<DeviceInfo> all(count);
  for (int i = 0; i < count; ++i) {
    driver.Check(driver.GetDeviceInfo(i, &all[i]), "query a device");
  }
  return all;
}

// A line of an error message.
std::string Listed(std::size_t index, const DeviceInfo& info) {
  return "\n  " + to_string(index) + ": " + info.name + ", " +
         FormatBytes(info.total_bytes);
}

std::string Joined(const std::vector<int>& devices) {
  std::string text;
  for (const int device : devices) {
    text += (text.empty() ? "" : ", ") + to_string(device);
  }
  return text;
}

bool Matches(std::string_view name, const std::vector<std::string>& parts) {
  const auto fold = [](char c) { return c >= 'A' && c <= 'Z' ? c | 0x20 : +c; };
  return std::ranges::any_of(parts, [&](const std::string& part) {
    return std::search(name.begin(), name.end(), part.begin(), part.end(),
                       [&](char a, char b) { return fold(a) == fold(b); }) !=
           name.end();
  });
}

// Why a device is passed over, or nothing if it is not.
std::string Objection(Driver& driver, int device, const std::string& name,
                      const DeviceCriteria& criteria,
                      const std::set<std::string>& names_taken) {
  if (!criteria.include.empty() && !Matches(name, criteria.include)) {
    return "its name is not included";
  }
  if (Matches(name, criteria.exclude)) return "its name is excluded";
  if (criteria.unique_names && names_taken.contains(name)) {
    return "its name is not unique";
  }
  if (criteria.min_free_bytes == 0) return "";
  std::size_t free = 0;
  std::size_t total = 0;
  const Status status = driver.MemoryInfo(device, &free, &total);
  if (status != Status::kSuccess) return driver.Describe(status);
  if (free >= criteria.min_free_bytes) return "";
  return "only " + FormatBytes(free) + " is free, not " +
         FormatBytes(criteria.min_free_bytes);
}

}  // namespace

Context::Context(std::vector<int> devices, CuMemoryAllocator& allocator)
    : allocator_(&allocator),
      devices_(std::move(devices)),
      bindings_(detail::MakeUninheritable<detail::Bindings>()) {
  const std::vector<DeviceInfo> all = Survey(*allocator.driver());
  CheckPrimary(*allocator.driver());
  const auto refuse = [&](std::string message) {
    message += "; the devices are:";
    for (std::size_t i = 0; i < all.size(); ++i) message += Listed(i, all[i]);
    throw InvalidArgument(message);
  };
  if (devices_.empty()) refuse("a Context needs at least one device");
  std::set<int> seen;
  for (const int device : devices_) {
    if (device < 0 || device >= std::ssize(all)) {
      refuse("there is no device " + to_string(device));
    }
    if (!seen.insert(device).second) {
      refuse("device " + to_string(device) + " is given twice");
    }
  }
}

Context Context::FromDevices(std::vector<int> devices,
                             CuMemoryAllocator& allocator) {
  return {std::move(devices), allocator};
}

Context Context::FromCurrentDevice(CuMemoryAllocator& allocator) {
  Driver& driver = *allocator.driver();
  int device = 0;
  driver.Check(driver.CurrentDevice(&device), "find the current device");
  return {{device}, allocator};
}

Context Context::FromCriteria(const DeviceCriteria& criteria,
                              CuMemoryAllocator& allocator) {
  if (criteria.count < 0) {
    throw InvalidArgument("the count of devices, " + to_string(criteria.count) +
                          ", is negative");
  }
  Driver& driver = *allocator.driver();
  const std::vector<DeviceInfo> all = Survey(driver);
  CheckPrimary(driver);
  std::vector<int> chosen;
  std::set<std::string> names;
  std::string listing;
  for (int i = 0; i < std::ssize(all); ++i) {
    const std::string objection =
        Objection(driver, i, all[i].name, criteria, names);
    listing +=
        Listed(i, all[i]) + ": " + (objection.empty() ? "matches" : objection);
    if (!objection.empty()) continue;
    chosen.push_back(i);
    names.insert(all[i].name);
    if (std::ssize(chosen) == criteria.count) break;
  }
  if (std::ssize(chosen) >= std::max(criteria.count, 1)) {
    return {std::move(chosen), allocator};
  }
  throw InvalidArgument(
      (chosen.empty() ? "no device meets the criteria"
                      : to_string(criteria.count) +
                            " devices are wanted, but the criteria leave " +
                            to_string(chosen.size())) +
      "; the devices are:" + listing);
}

bool Context::Contains(int device) const {
  return std::ranges::find(devices_, device) != devices_.end();
}

void Context::CheckContains(int device) const {
  if (Contains(device)) return;
  throw InvalidArgument("device " + to_string(device) +
                        " is not in the Context, which has " +
                        Joined(devices_));
}

int Context::device() const {
  if (size() == 1) return devices_[0];
  throw InvalidArgument("the Context has several devices (" + Joined(devices_) +
                        "); bind the thread to one, or take a Subset");
}

Context Context::Subset(std::vector<int> devices) const {
  for (const int device : devices) CheckContains(device);
  return {std::move(devices), *allocator_};
}

void Context::Bind(int device) const {
  CheckContains(device);
  Driver& driver = *allocator_->driver();
  CheckPrimary(driver);  // SetDevice would silently replace another context.
  driver.Check(driver.SetDevice(device), "bind the thread to its device");
  bindings_->OfThisThread().device = device;
}

int Context::BindRoundRobin() const {
  int device = bindings_->OfThisThread().device;
  if (device == -1) device = devices_[bindings_->NextTurn() % size()];
  Bind(device);
  return device;
}

const Stream& Context::stream() const {
  detail::Bindings::Binding& binding = bindings_->OfThisThread();
  if (binding.device == -1) Bind();
  return binding.streams
      .try_emplace(binding.device, *allocator_, binding.device)
      .first->second;
}

bool Context::operator==(const Context& other) const {
  return devices_ == other.devices_ &&
         allocator_->driver() == other.allocator_->driver();
}

}  // namespace cucache
