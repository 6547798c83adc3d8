#include "cucache/context.h"

#include <atomic>

#include "test/buffer/rig.h"

namespace cucache {
namespace {

class MixedDevices : public Simulator {
 public:
  MixedDevices() : Simulator({.devices = 4, .capacity = 64 * kMiB}) {}

  Status GetDeviceInfo(int device, DeviceInfo* info) override {
    static const char* const kNames[] = {"Tesla T4", "GeForce RTX", "Tesla T4",
                                         "Tesla V100"};
    const Status status = Simulator::GetDeviceInfo(device, info);
    if (status == Status::kSuccess) info->name = kNames[device];
    return status;
  }
};

struct Machine {
  static CuAllocatorOptions On(std::shared_ptr<Driver> driver) {
    CuAllocatorOptions options;
    options.driver = std::move(driver);
    return options;
  }
  Context Of(std::vector<int> devices) {
    return Context::FromDevices(std::move(devices), allocator);
  }
  std::vector<int> Choose(const DeviceCriteria& criteria) {
    return Context::FromCriteria(criteria, allocator).devices();
  }
  int Current() const {
    int device = -1;
    sim->CurrentDevice(&device);
    return device;
  }

  std::shared_ptr<Simulator> sim = std::make_shared<MixedDevices>();
  CuMemoryAllocator allocator{On(sim)};
};

using Devices = std::vector<int>;

TEST_CASE_METHOD(Machine, "a Context is an ordered set", "[context]") {
  const Context context = Of({3, 0, 2});
  CHECK(context.devices() == Devices{3, 0, 2});
  CHECK((context.Contains(2) && !context.Contains(1)));
  CHECK(context.Subset({2, 3}) == Of({2, 3}));
  CHECK(context != Of({0, 2, 3}));
  Machine other;
  CHECK(context != other.Of({3, 0, 2}));
  CHECK(context.Subset({2}).device() == 2);
  sim->SetDevice(1);
  CHECK(Context::FromCurrentDevice(allocator) == Of({1}));

  CHECK_THROWS_WITH(context.device(), Says("several devices (3, 0, 2)"));
  CHECK_THROWS_WITH(context.Subset({1}), Says("not in the Context"));
  CHECK_THROWS_WITH(context.Subset({2, 2}), Says("device 2 is given twice"));
  CHECK_THROWS_WITH(Of({0, 4}),
                    Says("no device 4") && Says("3: Tesla V100, 64.00 MiB"));
  CHECK_THROWS_AS(Of({-1}), InvalidArgument);
  CHECK_THROWS_WITH(Of({}), Says("at least one"));
}

TEST_CASE_METHOD(Machine, "criteria choose devices", "[context]") {
  DeviceCriteria criteria;
  CHECK(Choose(criteria) == Devices{0, 1, 2, 3});
  criteria.include = {"tesla", "Quadro"};
  CHECK(Choose(criteria) == Devices{0, 2, 3});
  criteria.unique_names = true;
  CHECK(Choose(criteria) == Devices{0, 3});
  CHECK(sim->Calls(Call::kMemoryInfo) == 0);

  sim->SetExternalUse(0, 40 * kMiB);
  criteria.min_free_bytes = 32 * kMiB;
  criteria.count = 1;
  CHECK(Choose(criteria) == Devices{2});
  CHECK_FALSE(sim->HasContext(1));
  CHECK_FALSE(sim->HasContext(3));

  criteria.exclude = {"V100"};
  criteria.count = 2;
  CHECK_THROWS_WITH(
      Choose(criteria),
      "2 devices are wanted, but the criteria leave 1; the devices are:\n"
      "  0: Tesla T4, 64.00 MiB: only 24.00 MiB is free, not 32.00 MiB\n"
      "  1: GeForce RTX, 64.00 MiB: its name is not included\n"
      "  2: Tesla T4, 64.00 MiB: matches\n"
      "  3: Tesla V100, 64.00 MiB: its name is excluded");
  criteria.include = {"Radeon"};
  CHECK_THROWS_WITH(Choose(criteria), Says("no device meets the criteria"));
  criteria.count = -1;
  CHECK_THROWS_WITH(Choose(criteria), Says("negative"));
}

TEST_CASE_METHOD(Machine, "a Context binds threads", "[context][threads]") {
  {
    const Context context = Of({3, 1});
    CHECK_THROWS_WITH(context.stream(), Says("bind the thread"));
    CHECK_THROWS_WITH(context.Bind(0), Says("not in the Context"));

    std::atomic<int> on_three = 0;
    std::atomic<int> wrong = 0;
    const std::string errors = InThreads(6, [&](int) {
      const int device = context.BindRoundRobin();
      on_three += device == 3;
      const Stream& stream = context.stream();
      const Buffer buffer(allocator, 8, MemoryKind::kDevice, -1, stream);
      wrong += Current() != device || buffer.device() != device ||
               context.BindRoundRobin() != device ||
               &Context(context).stream() != &stream;
    });
    CHECK_THAT(errors, SaysNothing());
    CHECK((on_three == 3 && wrong == 0));
    CHECK(sim->LiveStreams() == 0);  // They ended with their threads.

    context.Bind(1);
    const Stream& first = context.stream();
    context.Bind(3);
    CHECK((context.stream().device() == 3 && first.device() == 1));
    CHECK(Of({2}).stream().device() == 2);
    CHECK(Current() == 2);
  }
  CHECK(sim->LiveStreams() == 0);
}

TEST_CASE_METHOD(Machine, "only primary contexts are served", "[context]") {
  const Context context = Of({1});
  sim->SetForeignContext(true);
  CHECK_THROWS_WITH(context.Bind(), Says("primary context"));
  CHECK_THROWS_WITH(Context::FromCurrentDevice(allocator), Says("primary"));
  CHECK_THROWS_WITH(Buffer(allocator, 8), Says("primary context"));
  CHECK(Current() == 0);
}

}  // namespace
}  // namespace cucache
