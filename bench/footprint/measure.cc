#include "bench/footprint/measure.h"

#include <algorithm>
#include <stdexcept>

#include "bench/workloads/busy_device.h"
#include "bench/workloads/crew.h"
#include "bench/workloads/forms.h"
#include "bench/workloads/smallest_device.h"
#include "bench/workloads/step_model.h"
#include "cucache/allocator.h"

namespace bench {
namespace {

using cucache::CallCosts;
using cucache::MemoryKind;
using cucache::Simulator;
using cucache::StreamRef;

std::shared_ptr<Simulator> MakeDevice(const Workload& workload,
                                      std::size_t capacity) {
  cucache::SimulatorOptions options;
  (workload.pinned ? options.pinned_capacity : options.capacity) = capacity;
  options.checked = workload.lag.batch_ops != 0;
  options.junk_bytes = 0;
  options.prices = cucache::Prices::FromEnvironment();
  return std::make_shared<Simulator>(options);
}

cucache::CuAllocatorOptions On(std::shared_ptr<Simulator> device,
                               cucache::CuAllocatorOptions options) {
  options.driver = std::move(device);
  return options;
}

// A device and an allocator, with a workload's streams and threads.
class Rig {
 public:
  Rig(const Workload& workload, const Trial& trial, std::size_t capacity)
      : kind_(workload.pinned ? MemoryKind::kPinned : MemoryKind::kDevice),
        alignment_(workload.alignment),
        device_(MakeDevice(workload, capacity)),
        allocator_(On(device_, trial.options)),
        blocks_(workload.slots) {
    std::vector<cucache::StreamHandle> handles(workload.streams);
    for (cucache::StreamHandle& handle : handles) {
      if (trial.way == Way::kLegacy && refs_.empty()) {
        refs_.emplace_back(handle = cucache::LegacyStream());
      } else {
        device_->CreateStream(0, &handle);
        refs_.push_back(Name(handle, trial.way));
      }
    }
    if (workload.lag.batch_ops != 0) {
      busy_.emplace(*device_, workload.lag, handles);
    }
  }

  void KeepOneBlock() { allocator_.Allocate({256, 1, 0, kind_, -1, refs_[0]}); }

  void StartModellingStep() { step_.emplace(kSizedKernel); }

  bool Completes(const Workload& pass) {
    const auto replay = [&](std::span<const Op> ops) -> std::size_t {
      return std::ranges::find_if(ops, [&](const Op& op) { return !Do(op); }) -
             ops.begin();
    };
    return crew_.Run(pass, 0, pass.ops.size(), replay) == pass.ops.size();
  }

  // Makes `pass` the last one in `figures`. It is warm from `warm_op` on.
  void Play(const Workload& pass, std::size_t warm_op, Figures& figures) {
    const auto replay = [&](std::span<const Op> ops) {
      for (const Op& op : ops) Watch(op, figures);
      return ops.size();
    };
    const CallCosts start = Costs();
    const std::uint64_t calls = driver_calls_;
    figures.last.held_bytes = device_->HeldBytes(0, kind_);
    crew_.Run(pass, 0, warm_op, replay);
    const CallCosts cold = Costs();
    crew_.Run(pass, warm_op, pass.ops.size(), replay);
    const CallCosts end = Costs();

    const auto warm = std::span(pass.ops).subspan(warm_op);
    const std::size_t warm_blocks =
        warm.size() - std::ranges::count(warm, 0U, &Op::rows);
    figures.warm_ns_a_block =
        (end - cold).priced_ns() / std::max<std::size_t>(warm_blocks, 1);
    if (step_) figures.step = step_->Ratio();
    PassFigures& last = figures.last;
    last.live_bytes = std::max(last.live_bytes, pass.peak_live_bytes);
    last.plain_bytes = PeakPlainBytes(pass);
    last.driver_calls = driver_calls_ - calls;
    last.stalls = (end - start).stalls();
    last.waits = (end - start).host_waits;
    last.frees = std::ranges::count(pass.ops, 0U, &Op::rows);
    if (!device_->Violations().empty()) {
      throw std::runtime_error(pass.name + ": " +
                               device_->Violations()[0].message);
    }
  }

 private:
  StreamRef Name(cucache::StreamHandle handle, Way way) {
    if (way == Way::kRaw) return handle;
    if (way == Way::kDeferred) return StreamRef::Deferred();
    if (way == Way::kStreamless) return {};
    return streams_.emplace_back(allocator_, handle);
  }

  CallCosts Costs() const {
    return busy_ ? busy_->AllocatorCosts() : device_->Costs();
  }

  // False if memory ran out.
  bool Do(const Op& op) try {
    void* const block = std::exchange(blocks_[op.slot], nullptr);
    if (busy_) busy_->Before(op, block);
    if (op.rows == 0) {
      allocator_.Free(block, refs_[op.stream]);
    } else {
      std::size_t pitch = 0;
      blocks_[op.slot] = allocator_.Allocate(
          {op.row_bytes, op.rows, alignment_, kind_, -1, refs_[op.stream]},
          &pitch);
    }
    return true;
  } catch (const cucache::OutOfMemory&) {
    return false;
  }

  // Adding up the costs is slow, so it is done only when it is needed.
  void Watch(const Op& op, Figures& figures) {
    const CallCosts before = step_ ? Costs() : CallCosts();
    figures.failures += !Do(op);
    if (step_) step_->Add(op, 0, Costs() - before);
    const std::uint64_t calls = device_->DriverCalls();
    if (std::exchange(driver_calls_, calls) == calls) return;
    const double ns = device_->Costs().memory_ns;
    figures.worst_call_ns =
        std::max(figures.worst_call_ns, ns - std::exchange(memory_ns_, ns));
    figures.last.held_bytes =
        std::max(figures.last.held_bytes, device_->HeldBytes(0, kind_));
  }

  const MemoryKind kind_;
  const std::size_t alignment_;
  const std::shared_ptr<Simulator> device_;
  cucache::CuMemoryAllocator allocator_;
  std::vector<cucache::Stream> streams_;
  std::vector<StreamRef> refs_;  // By Op::stream.
  std::vector<void*> blocks_;    // By Op::slot.
  std::optional<BusyDevice> busy_;
  std::optional<StepModel> step_;
  std::uint64_t driver_calls_ = 0;
  double memory_ns_ = 0;
  Crew crew_;
};

Workload NthPass(const Workload& workload, const Trial& trial, std::size_t n) {
  Workload pass = trial.passes > 1 ? Closed(workload) : workload;
  if (!trial.jitter_seed) return pass;
  return Jittered(std::move(pass), *trial.jitter_seed, n);
}

}  // namespace

Figures Measure(const Workload& workload, const Trial& trial) {
  Rig rig(workload, trial, workload.capacity);
  if (trial.passes > 1) rig.KeepOneBlock();
  Figures figures;
  for (std::size_t n = 0; n < trial.passes; ++n) {
    const Workload pass = NthPass(workload, trial, n);
    if (trial.models_step && n + 1 == trial.passes) rig.StartModellingStep();
    rig.Play(pass, trial.passes > 1 ? 0 : pass.ops.size() / 2, figures);
    if (n == 0) figures.first = figures.last;
  }
  return figures;
}

std::size_t FindSmallestDevice(const Workload& workload, const Trial& trial) {
  const Workload pass = NthPass(workload, trial, 0);
  return SmallestDevice(pass.peak_live_bytes, [&](std::size_t capacity) {
    return Rig(pass, trial, capacity).Completes(pass);
  });
}

}  // namespace bench
