// What every Driver must do. CUCACHE_BACKEND picks the one under test, so
// nothing here may assume more than a real GPU promises.
#include <cstdint>
#include <thread>
#include <vector>

#include "cucache/driver.h"
#include "cucache/error.h"
#include "test/driver/common.h"

namespace cucache {
namespace {

struct Contract {
  Contract() {
    OK(driver.DeviceCount(&devices));
    device = devices - 1;  // Not the current one, where there is a choice.
  }

  std::string Read(const void* from, std::size_t bytes, StreamHandle stream) {
    std::string text(bytes, '?');
    OK(driver.Copy(device, text.data(), from, bytes, stream));
    OK(driver.SynchronizeStream(device, stream));
    return text;
  }

  Driver& driver = *GetDriver(Backend::kDefault);
  int devices = 0;
  int device = 0;
};

TEST_CASE_METHOD(Contract, "devices describe themselves", "[contract]") {
  DeviceInfo info;
  OK(driver.GetDeviceInfo(device, &info));
  CHECK(!info.name.empty());
  std::size_t free = 0;
  std::size_t total = 0;
  OK(driver.MemoryInfo(device, &free, &total));
  CHECK(free <= total);
  CHECK(total == info.total_bytes);
  CHECK(driver.HasContext(device));
  OK(driver.CheckContext());
  CHECK(driver.GetDeviceInfo(devices, &info) == Status::kInvalidDevice);
  CHECK(driver.SetDevice(devices) == Status::kInvalidDevice);
  CHECK(driver.SynchronizeDevice(-1) == Status::kInvalidDevice);
}

TEST_CASE_METHOD(Contract, "each thread keeps its device", "[contract]") {
  OK(driver.SetDevice(device));
  int current = -1;
  std::thread([&] { driver.CurrentDevice(&current); }).join();
  CHECK(current == 0);
  OK(driver.Release(0, kDevice, NewMemory(driver, 256, 0)));
  OK(driver.CurrentDevice(&current));
  CHECK(current == device);
  OK(driver.SetDevice(0));
}

TEST_CASE_METHOD(Contract, "every kind of memory holds bytes", "[contract]") {
  const auto kind =
      GENERATE(MemoryKind::kDevice, MemoryKind::kPinned, MemoryKind::kManaged);
  const std::size_t bytes = GENERATE(std::size_t{1}, 1000, 3 * kMiB);
  DeviceInfo info;
  OK(driver.GetDeviceInfo(device, &info));
  if (kind == MemoryKind::kManaged && !info.managed_memory) return;
  char* p = NewMemory(driver, bytes, device, kind);
  CHECK(reinterpret_cast<std::uintptr_t>(p) % kMinAlignment == 0);
  OK(driver.Fill(device, p, 'x', bytes, nullptr));
  CHECK(Read(p + bytes - 1, 1, nullptr) == "x");
  OK(driver.Release(device, kind, p));
}

TEST_CASE_METHOD(Contract, "failures are reported, and pass", "[contract]") {
  void* p = nullptr;
  const Status status = driver.Allocate(device, kDevice, kMiB << 24, &p);
  CHECK(status == Status::kOutOfMemory);
  CHECK_THROWS_WITH(driver.Check(status, "grow"),
                    Says("cannot grow: out of memory"));
  char* block = NewMemory(driver, kPage, device);
  CHECK(driver.Release(device, kDevice, block + 256) == Status::kInvalidValue);
  OK(driver.Release(device, kDevice, block));
}

TEST_CASE_METHOD(Contract, "a 2D copy leaves the padding", "[contract]") {
  void* p = nullptr;
  std::size_t pitch = 0;
  OK(driver.AllocatePitch(device, 3, 2, &p, &pitch));
  REQUIRE(pitch >= 4);
  OK(driver.Fill(device, p, '.', 2 * pitch, nullptr));
  OK(driver.Copy2D(device, p, pitch, "abcdef", 3, 3, 2, nullptr));
  const std::string bytes = Read(p, 2 * pitch, nullptr);
  CHECK(bytes.substr(0, 4) == "abc.");
  CHECK(bytes.substr(pitch, 4) == "def.");
  CHECK(driver.Copy2D(device, p, pitch, "abcdef", 2, 3, 2, nullptr) !=
        Status::kSuccess);
  OK(driver.Release(device, kDevice, p));
}

TEST_CASE_METHOD(Contract, "a stream's id is never reused", "[contract]") {
  std::uint64_t ids[2] = {};
  for (std::uint64_t& id : ids) {
    StreamHandle stream = NewStream(driver, device);
    OK(driver.StreamId(stream, &id));
    int owner = -1;
    OK(driver.StreamDevice(stream, &owner));
    CHECK(owner == device);
    CaptureInfo capture{true, 1};
    OK(driver.QueryCapture(device, stream, &capture));
    CHECK(!capture.capturing);
    OK(driver.DestroyStream(device, stream));
  }
  CHECK(ids[0] != ids[1]);
}

TEST_CASE_METHOD(Contract, "an event outlives its stream", "[contract]") {
  const std::size_t bytes = 16 * kMiB;
  char* p = NewMemory(driver, bytes, device);
  StreamHandle first = NewStream(driver, device);
  StreamHandle second = NewStream(driver, device);
  EventHandle event = NewEvent(driver, device);
  OK(driver.QueryEvent(device, event));
  OK(driver.Fill(device, p, 'a', bytes, first));
  OK(driver.RecordEvent(device, event, first));
  OK(driver.DestroyStream(device, first));
  OK(driver.WaitEvent(device, second, event));
  CHECK(Read(p + bytes - 2, 2, second) == "aa");
  OK(driver.QueryEvent(device, event));
  OK(driver.DestroyEvent(device, event));
  OK(driver.DestroyStream(device, second));
  OK(driver.Release(device, kDevice, p));
}

TEST_CASE_METHOD(Contract, "the legacy stream waits for an exited thread",
                 "[contract]") {
  const std::size_t bytes = 16 * kMiB;
  char* p = NewMemory(driver, bytes, device, MemoryKind::kPinned);
  p[bytes - 1] = 0;
  Status status = Status::kUnknown;
  std::thread([&] {
    status = driver.Fill(device, p, 't', bytes, PerThreadStream());
  }).join();
  OK(status);
  EventHandle fence = NewEvent(driver, device);
  OK(driver.RecordEvent(device, fence, nullptr));
  OK(driver.SynchronizeEvent(device, fence));
  CHECK(p[bytes - 1] == 't');
  OK(driver.DestroyEvent(device, fence));
  OK(driver.Release(device, MemoryKind::kPinned, p));
}

TEST_CASE_METHOD(Contract, "mappings join into one range", "[contract]") {
  std::size_t page = 0;
  const Status support = driver.MappingGranularity(device, &page);
  if (support == Status::kNotSupported) {
    WARN("skipped: the device has no virtual memory API");
    return;
  }
  OK(support);
  void* range = nullptr;
  OK(driver.ReserveAddresses(device, 4 * page, &range));
  char* start = static_cast<char*>(range);
  PhysicalHandle handle = 0;
  CHECK(driver.CreatePhysical(device, page / 2, &handle) != Status::kSuccess);
  for (char* at : {start, start + page}) {
    OK(driver.CreatePhysical(device, page, &handle));
    OK(driver.Map(device, at, page, handle));
    OK(driver.ReleasePhysical(device, handle));
  }
  CHECK(driver.GrantAccess(device, start, 3 * page) != Status::kSuccess);
  OK(driver.GrantAccess(device, start, 2 * page));
  OK(driver.Fill(device, start, 'm', 2 * page, nullptr));
  CHECK(Read(start + page - 1, 2, nullptr) == "mm");
  OK(driver.Unmap(device, start, 2 * page));
  OK(driver.FreeAddresses(device, start, 4 * page));
}

TEST_CASE_METHOD(Contract, "annotations leave memory usable", "[contract]") {
  char* heap = NewMemory(driver, kPage, device);
  driver.AnnounceHeap(heap, kPage);
  driver.AnnounceBlock(heap, heap + 256, 256);
  OK(driver.Fill(device, heap + 256, 'b', 256, nullptr));
  CHECK(Read(heap + 256, 1, nullptr) == "b");
  driver.RetractBlock(heap + 256);
  driver.RetractHeap(heap);
  OK(driver.Release(device, kDevice, heap));
}

}  // namespace
}  // namespace cucache
