#include "test/differential/program.h"

#include <algorithm>
#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "tools/standin/standin.h"

namespace differential {
namespace {

using cucache::MemoryKind;
using cucache::Simulator;

constexpr std::size_t kMiB = 1 << 20;
// Little enough that a cache has to give memory back now and then.
constexpr std::size_t kCapacity = 64 * kMiB;
constexpr std::size_t kMostLive = 20 * kMiB;
constexpr int kTurns = 12;
constexpr int kStepsInTurn = 40;

struct Lane {
  int device;
  cudaStream_t handle;
  bool blocking = true;
  bool alive = true;

  bool created() const { return !cucache::IsDefaultStream(handle); }
};
using LanePointer = std::shared_ptr<Lane>;

// A block's contents are its first word. Kernels declare that they use all of
// it, so the simulator sees any race with a neighbour or an earlier owner.
struct Array : Block {
  LanePointer named;  // At the allocation.
  // The last writer, or null, and then the readers since.
  std::vector<LanePointer> users{nullptr};
  cudaGraphExec_t graph = nullptr;  // One that writes to it.

  std::uint64_t* word() const { return static_cast<std::uint64_t*>(pointer); }
};

class Program {
 public:
  Program(Way& way, std::uint64_t seed)
      : way_(way),
        random_(seed),
        devices_(1 + static_cast<int>(seed % 2)),
        peers_(devices_ > 1 && way.contract == Contract::kCudaFree && OneIn(2)),
        waits_before_free_(OneIn(2)),
        sim_(standin::Reset({.devices = devices_,
                             .capacity = kCapacity,
                             .junk_bytes = 8,
                             .release_waits = true})) {}

  std::string Run() {
    for (int device = 0; device < devices_; ++device) {
      Note(cudaSetDevice(device));
      if (peers_) Note(cudaDeviceEnablePeerAccess(1 - device, 0));
      lanes_.push_back(std::make_shared<Lane>(Lane{device, nullptr}));
      for (int i = 0; i < 3; ++i) lanes_.push_back(NewLane(device));
    }
    // Threads take turns, so that a seed always gives the same program.
    for (int turn = 0; turn < kTurns; ++turn) {
      OneIn(2) ? TakeTurn() : std::thread([this] { TakeTurn(); }).join();
    }
    while (!arrays_.empty()) FreeAny();
    for (int device = 0; device < devices_; ++device) WaitFor(device);
    if (way_.Trim()) {
      for (int device = 0; device < devices_; ++device) {
        if (sim_.HeldBytes(device) != 0) seen_ += " memory is left;";
      }
    }
    std::uint64_t digest = 0;
    for (const std::uint64_t value : values_)
      digest = digest * 1'000'003 + value;
    const auto violations = sim_.Violations();
    return std::to_string(values_.size()) + " values, digest " +
           std::to_string(digest) + ";" + seen_ +
           (violations.empty() ? "" : " violation: " + violations[0].message);
  }

 private:
  std::size_t Below(std::size_t n) { return random_() % n; }
  bool OneIn(std::size_t n) { return Below(n) == 0; }
  int AnyDevice() { return static_cast<int>(Below(devices_)); }
  Array& AnyArray() { return arrays_[Below(arrays_.size())]; }
  bool Is(Contract contract) const { return way_.contract == contract; }

  bool Note(cudaError_t error) {
    if (error != cudaSuccess)
      seen_ += " step " + std::to_string(step_) + " gave " +
               std::to_string(error) + ";";
    return error == cudaSuccess;
  }

  void TakeTurn() {
    const auto own =
        std::make_shared<Lane>(Lane{AnyDevice(), cudaStreamPerThread});
    lanes_.push_back(own);
    // An error that the program has yet to ask for must stay where it is. CUB
    // would take it for its own.
    if (!Is(Contract::kCub) && OneIn(3)) cudaSetDevice(devices_);
    for (int i = 0; i < kStepsInTurn; ++i, ++step_) Step();
    Note(cudaGetLastError());
    own->alive = false;
    lanes_.pop_back();
  }

  void Step() {
    const std::size_t choice = Below(100);
    if (arrays_.size() < 3 || choice < 25) return AllocateAny();
    if (choice < 35) return Replace();
    if (choice < 57) return (void)FreeAny();
    if (choice < 67) return Write(AnyArray());
    if (choice < 85) return Read(AnyArray());
    if (choice < 90) return Copy();
    if (choice < 93) return Replay(AnyArray());
    if (choice < 95) return Capture();
    if (choice < 97) return WaitFor(*lanes_[Below(lanes_.size())]);
    if (choice < 98) return WaitFor(AnyDevice());
    if (choice < 99) return ReplaceLane();
    if (OneIn(3)) AskTooMuch();
  }

  // ---- Streams. ----

  LanePointer NewLane(int device) {
    Lane lane{device, nullptr, OneIn(2)};
    Note(cudaSetDevice(device));
    Note(cudaStreamCreateWithFlags(&lane.handle, lane.blocking
                                                     ? cudaStreamDefault
                                                     : cudaStreamNonBlocking));
    return std::make_shared<Lane>(lane);
  }

  // Its work may be unfinished, and the new one gets the same handle.
  void ReplaceLane() {
    LanePointer& lane = lanes_[Below(lanes_.size())];
    // CUB would take the two for one stream.
    if (!lane->created() || Is(Contract::kCub)) return;
    way_.BeforeDestroying(lane->handle);
    Note(cudaStreamDestroy(lane->handle));
    lane->alive = false;
    lane = NewLane(lane->device);
  }

  template <typename Suits>
  LanePointer AnyLane(Suits suits) {
    std::vector<LanePointer> all;
    std::ranges::copy_if(lanes_, std::back_inserter(all),
                         [&](const LanePointer& lane) { return suits(*lane); });
    return all.empty() ? nullptr : all[Below(all.size())];
  }

  cudaStream_t Select(const Lane& lane) {
    Note(cudaSetDevice(lane.device));
    return lane.handle;
  }

  void WaitFor(int device) {
    Note(cudaSetDevice(device));
    Note(cudaDeviceSynchronize());
  }
  void WaitFor(const Lane& lane) {
    if (!lane.alive) return WaitFor(lane.device);
    Note(cudaStreamSynchronize(Select(lane)));
  }

  void Follow(const LanePointer& lane, const LanePointer& other) {
    if (other == nullptr || other == lane) return;
    if (!other->alive) return WaitFor(*other);
    cudaStream_t earlier = Select(*other);
    cudaEvent_t event = nullptr;
    Note(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    Note(cudaEventRecord(event, earlier));
    Note(cudaStreamWaitEvent(Select(*lane), event, 0));
    Note(cudaEventDestroy(event));
  }

  // ---- Work. ----

  // With CUB, a block of stream 0 is for the blocking streams. It is for any
  // stream in a program that always waits before it frees such a block.
  bool MayUse(const Lane& lane, const Array& array) const {
    if (array.kind == MemoryKind::kPinned) return true;
    if (lane.device != array.device)
      return peers_ && array.kind == MemoryKind::kDevice;
    return !Is(Contract::kCub) || array.named->created() || lane.blocking ||
           waits_before_free_;
  }
  LanePointer LaneFor(const Array& array) {
    return AnyLane([&](const Lane& lane) { return MayUse(lane, array); });
  }

  void BeforeWriting(Array& array, const LanePointer& lane) {
    for (const LanePointer& user : array.users) Follow(lane, user);
    array.users = {lane};
  }
  void BeforeReading(Array& array, const LanePointer& lane) {
    Follow(lane, array.users[0]);
    array.users.push_back(lane);
  }

  void Launch(const Lane& lane, Simulator::Use use,
              std::function<void()> body) {
    Note(static_cast<cudaError_t>(
        sim_.Launch(lane.device, Select(lane), {use}, std::move(body))));
  }
  void LaunchWrite(const Lane& lane, const Array& array) {
    Launch(lane, Simulator::Writes(array.pointer, array.bytes),
           [word = array.word(), value = random_()] { *word = value; });
  }

  void Write(Array& array) {
    const LanePointer lane = LaneFor(array);
    BeforeWriting(array, lane);
    LaunchWrite(*lane, array);
  }

  void Read(Array& array) {
    const LanePointer lane = LaneFor(array);
    BeforeReading(array, lane);
    Launch(*lane, Simulator::Reads(array.pointer, array.bytes),
           [word = array.word(), value = &values_.emplace_back()] {
             *value = *word;
           });
  }

  void Copy() {
    Array& to = AnyArray();
    Array& from = AnyArray();
    const LanePointer lane = AnyLane([&](const Lane& each) {
      return MayUse(each, to) && MayUse(each, from);
    });
    if (&to == &from || lane == nullptr) return;
    BeforeReading(from, lane);
    BeforeWriting(to, lane);
    Note(cudaMemcpyAsync(to.pointer, from.pointer, sizeof(std::uint64_t),
                         cudaMemcpyDefault, Select(*lane)));
  }

  // In the relaxed mode, cudaMalloc may be called during the capture.
  void Capture() {
    const bool allocates = Is(Contract::kCudaFree) && HasRoom() && OneIn(2);
    Array* array = &AnyArray();
    const LanePointer lane = AnyLane([&](const Lane& each) {
      return each.handle != nullptr && each.device == array->device &&
             MayUse(each, *array);
    });
    if (lane == nullptr || array->graph != nullptr) return;
    Note(cudaStreamBeginCapture(Select(*lane),
                                allocates ? cudaStreamCaptureModeRelaxed
                                          : cudaStreamCaptureModeGlobal));
    if (allocates && Allocate(lane, MemoryKind::kDevice, 4096 + Below(kMiB)))
      array = &arrays_.back();
    LaunchWrite(*lane, *array);
    cudaGraph_t graph = nullptr;
    if (!Note(cudaStreamEndCapture(lane->handle, &graph))) return;
    Note(cudaGraphInstantiate(&array->graph, graph, 0));
    Note(cudaGraphDestroy(graph));
    Replay(*array);
  }

  void Replay(Array& array) {
    if (array.graph == nullptr) return;
    const LanePointer lane = AnyLane([&](const Lane& each) {
      return each.device == array.device && MayUse(each, array);
    });
    BeforeWriting(array, lane);
    Note(cudaGraphLaunch(array.graph, Select(*lane)));
  }

  // ---- Memory. ----

  bool HasRoom() const { return live_bytes_ < kMostLive; }

  LanePointer LaneToName() {
    // CUB takes every thread's own stream for the same one.
    return AnyLane([&, zero = OneIn(3)](const Lane& lane) {
      return zero ? lane.handle == nullptr
                  : !Is(Contract::kCub) || lane.created();
    });
  }

  bool Allocate(const LanePointer& lane, MemoryKind kind, std::size_t bytes) {
    Array array{{nullptr, bytes, lane->device, kind}, lane};
    if (!Note(way_.Allocate(array, Select(*lane)))) return false;
    if (Is(Contract::kStreamOrdered) || (Is(Contract::kCub) && lane->created()))
      array.users = {lane};
    live_bytes_ += bytes;
    arrays_.push_back(array);
    return true;
  }

  // Most sizes come again, so that blocks are reused.
  void AllocateAny() {
    if (!HasRoom()) return (void)FreeAny();
    constexpr std::size_t kSizes[] = {8, 1000, 70'000, kMiB, 3 * kMiB};
    const std::size_t size = kSizes[Below(std::size(kSizes))];
    const std::size_t bytes = size + (OneIn(4) ? Below(size) : 0);
    const MemoryKind kind = !Is(Contract::kCudaFree) || !OneIn(4)
                                ? MemoryKind::kDevice
                            : OneIn(4) ? MemoryKind::kManaged
                                       : MemoryKind::kPinned;
    AllocateAndWrite(LaneToName(), kind, bytes);
  }

  // One job follows another at once, as like as not in the same block.
  void Replace() {
    const Array old = FreeAny();
    if (old.named->alive) AllocateAndWrite(old.named, old.kind, old.bytes);
  }

  void AllocateAndWrite(const LanePointer& lane, MemoryKind kind,
                        std::size_t bytes) {
    if (!Allocate(lane, kind, bytes)) return;
    Array& array = arrays_.back();
    if (kind == MemoryKind::kDevice) return Write(array);
    sim_.HostAccess(Simulator::Writes(array.pointer, bytes));
    *array.word() = random_();
  }

  // The failure replaces any error that was pending, unless the way has a slot
  // of its own.
  void AskTooMuch() {
    Note(cudaGetLastError());
    Allocate(LaneToName(), MemoryKind::kDevice, 2 * kCapacity);
    cudaGetLastError();
  }

  Array FreeAny() {
    std::swap(AnyArray(), arrays_.back());
    Array array = std::move(arrays_.back());
    arrays_.pop_back();
    live_bytes_ -= array.bytes;
    if (OneIn(2)) Read(array);

    LanePointer lane = array.named;
    if (Is(Contract::kCudaFree)) {
      lane = lanes_[Below(lanes_.size())];  // Only for its device.
    } else if (Is(Contract::kStreamOrdered)) {
      if (!lane->alive || OneIn(3)) lane = LaneFor(array);
      BeforeWriting(array, lane);
    } else if (lane->created()) {
      BeforeWriting(array, lane);
    } else if (waits_before_free_) {
      for (const LanePointer& user : array.users) WaitFor(*user);
    }
    const bool graph_first = OneIn(2);
    if (array.graph != nullptr && graph_first)
      Note(cudaGraphExecDestroy(array.graph));
    Note(way_.Free(array, Select(*lane)));
    if (array.graph != nullptr && !graph_first)
      Note(cudaGraphExecDestroy(array.graph));
    return array;
  }

  Way& way_;
  std::mt19937_64 random_;
  const int devices_;
  const bool peers_;
  const bool waits_before_free_;  // See MayUse.
  Simulator& sim_;

  std::vector<LanePointer> lanes_;  // The last is the running thread's own.
  std::vector<Array> arrays_;
  std::size_t live_bytes_ = 0;
  int step_ = 0;
  std::deque<std::uint64_t> values_;  // Kernels fill them in as they run.
  std::string seen_;
};

}  // namespace

std::string RunProgram(Way& way, std::uint64_t seed) {
  return Program(way, seed).Run();
}

}  // namespace differential
