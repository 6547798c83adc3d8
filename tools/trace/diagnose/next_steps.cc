#include "trace/diagnose/next_steps.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/diagnose/wording.h"

namespace cucache::trace {
namespace {

class Adviser {
 public:
  Adviser(const Trace& trace, const Diagnosis& diagnosis)
      : trace_(trace), diagnosis_(diagnosis) {}

  std::vector<NextStep> Advise() {
    if (verdict_.cause == Cause::kLeak) {
      Add(
          fmt::format("Find what keeps the blocks{} alive. No setting will "
                      "help, since such growth fills any device in time.",
                      From(trace_, verdict_.culprit.site)));
    } else if (pool_.kind != MemoryKind::kDevice) {
      Add("This pool needs at least " + FormatBytes(pool_.peak_live_bytes) +
          ".");
    } else if (moment_.request) {
      AfterAFailure();
    } else {
      ToNeedLess();
    }
    if (moment_.graph_bytes > moment_.live_bytes) {
      Add("Graphs that never run at the same time can share their memory "
          "through a cucache::GraphPool.");
    }
    if (2 * verdict_.nameless_bytes > moment_.wanted_bytes()) ToGetStacks();
    return steps_;
  }

 private:
  static constexpr const char* kExpandableLine =
      "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";

  void Add(std::string text, std::string line = "") {
    steps_.push_back({std::move(text), std::move(line)});
  }

  std::string Needed() const {
    return NeededDevice(diagnosis_.needed_by_pool[profile_.pool], diagnosis_);
  }

  static std::string CucacheOn(Source source) {
    return fmt::format("cucache and its source `{}`", Name(source));
  }
  std::string WithCucache() const {
    return "With " + CucacheOn(diagnosis_.profile.result.pools[0].source);
  }

  bool CouldExpand() const {
    return program_.allocator == Program::Allocator::kPyTorch &&
           IsAboutPyTorch(trace_, diagnosis_);
  }

  void AfterAFailure() {
    const std::string room = FormatBytes(verdict_.room_bytes);
    const bool room_is_known = verdict_.room_bytes != 0;
    // A cap may refuse the very first request, when nothing is reserved.
    const bool capped =
        verdict_.capped ||
        (!room_is_known && pool_.device_bytes > moment_.wanted_bytes());
    if (capped && program_.in_pytorch()) {
      Add(fmt::format("A cap refused the request, for the device had room for "
                      "{}. To lift it, use this in place of the program's own "
                      "setting:",
                      FormatBytes(pool_.device_bytes)),
          "torch.cuda.set_per_process_memory_fraction(1.0)");
    }
    if (!room_is_known) {
      return Add("The file does not say how much room there was. " +
                 WithCucache() + ", the program needs " + Needed() + ".");
    }
    if (verdict_.expandable_bytes) {
      Add(fmt::format("Expandable segments are worth a try. With them, a model "
                      "of PyTorch's allocator completes in the same {}:",
                      room),
          kExpandableLine);
    }
    if (verdict_.remedy) AddRemedy(*verdict_.remedy);
    if (steps_.empty()) return NothingFits();
    if (CouldExpand() && !verdict_.expandable_bytes) {
      steps_.insert(steps_.begin(),
                    {"Expandable segments would not fit it in " + room + "."});
    }
    if (!verdict_.remedy) {
      Add(WithCucache() + ", the program needs " + Needed() + ".");
    }
    if (moment_.kind == Moment::Kind::kRecordedFailure) {
      Add("That was tried on the calls in the file. It cannot show what the "
          "program would have asked for after the request that failed.");
    }
  }

  void NothingFits() {
    const std::uint64_t wanted =
        std::max(pool_.peak_live_bytes, moment_.wanted_bytes());
    Add(fmt::format(
        "No setting will make it fit in {}{}: it wants {} in use at once. Use "
        "less memory{}, or a larger device. With cucache, it needs {}.",
        FormatBytes(verdict_.room_bytes),
        CouldExpand() ? ", nor will expandable segments" : "",
        FormatBytes(wanted),
        verdict_.largest.site == 0 ? ""
                                   : ", starting with the blocks" +
                                         From(trace_, verdict_.largest.site),
        Needed()));
  }

  void AddRemedy(const Remedy& remedy) {
    std::string text = fmt::format(
        "With {}, a replay completes in {}{}",
        program_.on_cucache() ? "this setting" : CucacheOn(remedy.source),
        remedy.capacity_bytes == verdict_.room_bytes ? "the same " : "",
        FormatBytes(remedy.capacity_bytes));
    for (const Program::Setting& change : remedy.changes) {
      if (change.in_code) {
        text += fmt::format(
            ". The program sets `{}` itself, so change it there", change.name);
      } else if (change.name == "limit") {
        text += ". A limit that the program sets itself must go too";
      }
    }
    if (program_.in_pytorch()) {
      text += program_.on_cucache() ? ". Change the program's call to"
                                    : ". Put this at the top of the program";
    }
    Add(text + ":", LineFor(program_, remedy));
  }

  void ToNeedLess() {
    if (CouldExpand() && verdict_.expandable_bytes) AboutExpanding();
    if (!program_.on_cucache()) {
      const std::size_t device = pool_.device_bytes;
      Add(fmt::format(
          "{}, the program would need {}{}.", WithCucache(), Needed(),
          device != 0 && diagnosis_.needed_by_pool[profile_.pool] > device
              ? ", which is more than its own " + FormatBytes(device)
              : ""));
    }
    if (verdict_.leaner) AddRemedy(*verdict_.leaner);
    if (steps_.empty()) {
      Add("Nothing failed. To need less, use less memory at the peak.");
    }
  }

  void AboutExpanding() {
    constexpr std::uint64_t kLeastSaving = 64 << 20;
    const std::uint64_t reserved = pool_.peak_reserved_bytes;
    const std::uint64_t modelled = *verdict_.expandable_bytes;
    const bool saves =
        modelled + std::max(reserved / 10, kLeastSaving) <= reserved;
    // What was reserved for an earlier peak would look like a saving.
    const bool certain =
        !program_.lacks_start || verdict_.cause == Cause::kFragmentation;
    Add(fmt::format(
            "Expandable segments {}. With them, a model of PyTorch's allocator "
            "reserves {}{} in place of {}{}",
            !saves    ? "would save little"
            : certain ? "are worth a try"
                      : "may help, but only a whole history can tell",
            FormatBytes(modelled), program_.lacks_start ? " or more" : "",
            FormatBytes(reserved), saves && certain ? ":" : "."),
        saves && certain ? kExpandableLine : "");
  }

  void ToGetStacks() {
    if (program_.allocator == Program::Allocator::kRmm) return;
    steps_.push_back(
        program_.in_pytorch()
            ? NextStep{"Most of the memory has no stack. To name it, take a "
                       "snapshot with this before the first tensor is made:",
                       "torch.cuda.memory._record_memory_history()", true}
            : NextStep{"Most of the memory has no stack. To name it, record "
                       "the program again with:",
                       "export CUCACHE_STACKS=32", true});
  }

  const Trace& trace_;
  const Diagnosis& diagnosis_;
  const Program& program_ = trace_.program;
  const Verdict& verdict_ = diagnosis_.verdict;
  const PoolProfile& profile_ = diagnosis_.profile.pools[0];
  const Moment& moment_ = profile_.moment;
  const TracePool& pool_ = trace_.pools[profile_.pool];
  std::vector<NextStep> steps_;
};

}  // namespace

std::vector<NextStep> NextSteps(const Trace& trace,
                                const Diagnosis& diagnosis) {
  return Adviser(trace, diagnosis).Advise();
}

}  // namespace cucache::trace
