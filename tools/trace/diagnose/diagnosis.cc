#include "trace/diagnose/diagnosis.h"

#include <algorithm>
#include <array>
#include <utility>

#include "trace/diagnose/expandable.h"
#include "trace/replay/capacity.h"
#include "trace/replay/whole.h"

namespace cucache::trace {
namespace {

constexpr std::array kSources{Source::kSegments, Source::kMapped,
                              Source::kDirect};

// The least share of the memory for which each cause is named. Some waste is
// usual, so it takes more to name it where nothing failed.
constexpr double kLeakShare = 0.10;
constexpr double kWasteShareAtAFailure = 0.05;
constexpr double kWasteShare = 0.15;
// Below this, waste is the driver's rounding.
constexpr std::uint64_t kLeastWaste = std::uint64_t{4} << 20;

// Whether thirty replays take only a few seconds.
bool IsShort(const Trace& trace) {
  constexpr std::size_t kEventsPerHandOver = 30;
  constexpr std::size_t kBytesPerMapping = std::size_t{2} << 20;
  std::size_t cost =
      trace.events.size() + trace.peak_live_bytes / kBytesPerMapping;
  for (std::size_t i = 1; i < trace.events.size(); ++i) {
    if (trace.events[i].thread != trace.events[i - 1].thread) {
      cost += kEventsPerHandOver;
    }
  }
  return cost <= 500'000;
}

// What a program needs does not depend on the caps that it was given.
ReplayOptions Uncapped(const Trace& trace, const ReplayOptions& given) {
  ReplayOptions options = ForTrial(given);
  for (const char* cap : {"limit", "pinned_limit", "managed_limit"}) {
    options.allocator.Set(cap, "0");
  }
  options.capacity = 0;
  options.with_limits = false;
  options.as_recorded = false;
  options.repeat = 1;
  MakeRoom(trace, options);
  return options;
}

void FindNeeded(const Trace& trace, const ReplayOptions& options, bool exactly,
                Diagnosis& diagnosis) {
  const auto devices =
      std::ranges::count(trace.pools, MemoryKind::kDevice, &TracePool::kind);
  std::vector<std::size_t>& needed = diagnosis.needed_by_pool;
  needed.resize(trace.pools.size());
  for (std::size_t pool = 0; pool < needed.size(); ++pool) {
    if (trace.pools[pool].kind != MemoryKind::kDevice) continue;
    const auto search = [&](const Trace& part) {
      const Profile& profile = diagnosis.profile;
      if (exactly) return MinCapacity(part, options);
      return RoughCapacity(part, options,
                           profile.error.empty()
                               ? profile.result.pools[pool].peak_held_bytes
                               : trace.pools[pool].peak_live_bytes / 4 * 5);
    };
    needed[pool] = devices == 1 ? search(trace) : search(OnlyPool(trace, pool));
  }
  // Threads and streams end sooner in one device's events than in the whole,
  // which can change where blocks are placed.
  std::size_t& most = *std::ranges::max_element(needed);
  if (devices > 1 && most != 0 && !Fits(trace, options, most)) {
    most = MinCapacity(trace, options);
  }
  diagnosis.needed_bytes = *std::ranges::max_element(needed);
}

std::uint64_t Excess(std::uint64_t bytes, std::uint64_t over) {
  return bytes - std::min(bytes, over);
}

// `peak` is the most that would have had to be live for the run to go on.
Cause ChooseCause(const Verdict& verdict, std::uint64_t waste,
                  std::uint64_t peak) {
  const std::uint64_t wanted = verdict.demand_bytes + verdict.leak_bytes;
  const auto would_fit = [&](std::uint64_t bytes) {
    return verdict.room_bytes == 0 || bytes <= verdict.room_bytes;
  };
  const bool fragmented =
      would_fit(peak) && waste >= kLeastWaste &&
      (verdict.room_bytes != 0
           ? waste >= kWasteShareAtAFailure * verdict.room_bytes
           : waste >= kWasteShare * (wanted + waste));
  const bool leaks = would_fit(verdict.demand_bytes) &&
                     verdict.leak_bytes != 0 &&
                     verdict.leak_bytes >= kLeakShare * wanted;
  if (leaks && !(fragmented && waste >= verdict.leak_bytes))
    return Cause::kLeak;
  return fragmented ? Cause::kFragmentation : Cause::kDemand;
}

Holder FirstNamed(const std::vector<Holder>& holders) {
  if (holders.empty()) return {};
  return holders[holders.size() > 1 && holders[0].site == 0 ? 1 : 0];
}

Verdict Judge(const Trace& trace, const Diagnosis& diagnosis) {
  const PoolProfile& profile = diagnosis.profile.pools[0];
  const Moment& moment = profile.moment;
  const GrowingSites& growing = diagnosis.growth[0];
  Verdict verdict;
  verdict.leak_bytes = growing.like_a_leak ? growing.bytes : 0;
  verdict.demand_bytes = moment.wanted_bytes() - verdict.leak_bytes;
  // Without the device's size, what was held is the room that is certain.
  verdict.room_bytes = std::max(moment.capacity_bytes, moment.held_bytes);
  const TracePool& pool = trace.pools[profile.pool];
  std::uint64_t waste = 0;  // The part that sets the size.
  if (verdict.room_bytes != 0) {
    waste = verdict.fragmentation_bytes =
        Excess(moment.held_bytes, moment.live_bytes + moment.graph_bytes);
  } else if (!trace.program.on_cucache() && pool.peak_reserved_bytes != 0) {
    waste = verdict.fragmentation_bytes =
        Excess(pool.peak_reserved_bytes, moment.live_bytes);
    // Idle segments would be released under pressure.
    if (moment.layout_is_recorded) {
      waste = std::min(waste, GapBytes(moment.layout));
    } else if (trace.program.lacks_start) {
      waste = 0;  // It may all be such, from an earlier peak.
    }
  } else {
    waste = verdict.fragmentation_bytes =
        Excess(diagnosis.needed_by_pool[profile.pool],
               std::max(pool.peak_live_bytes, moment.wanted_bytes()));
  }
  verdict.cause =
      ChooseCause(verdict, waste,
                  std::max(moment.wanted_bytes(),
                           moment.kind == Moment::Kind::kReplayFailure
                               ? pool.peak_live_bytes
                               : 0));

  const std::vector<Holder> holders = FindHolders(trace, moment);
  for (const Holder& holder : holders) {
    if (holder.site == 0) verdict.nameless_bytes = holder.bytes;
  }
  verdict.culprit = verdict.largest = FirstNamed(holders);
  if (verdict.cause == Cause::kLeak) {
    verdict.culprit = {growing.sites[0].site, growing.sites[0].bytes};
  } else if (verdict.cause == Cause::kFragmentation) {
    verdict.culprit = FirstNamed(FindPins(trace, moment.layout));
    // A replay with room to spare may leave more unused than the program did.
    verdict.culprit.bytes =
        std::min(verdict.culprit.bytes, verdict.fragmentation_bytes);
  }
  return verdict;
}

void FindAdvice(const Trace& trace, const ReplayOptions& uncapped,
                bool thorough, Diagnosis& diagnosis) {
  const auto& [pool, samples, moment] = diagnosis.profile.pools[0];
  Verdict& verdict = diagnosis.verdict;
  const std::size_t room = verdict.room_bytes;
  if (trace.pools[pool].kind != MemoryKind::kDevice ||
      (moment.request && (room == 0 || verdict.cause == Cause::kLeak))) {
    return;
  }
  const bool replayed = moment.kind == Moment::Kind::kReplayFailure;
  if (trace.program.allocator == Program::Allocator::kPyTorch && !replayed) {
    verdict.expandable_bytes =
        ReservedIfExpandable(trace, pool, moment.request ? room : UINT64_MAX);
  }
  const std::optional<Trace> part = trace.pools.size() == 1
                                        ? std::nullopt
                                        : std::optional(OnlyPool(trace, pool));
  if (moment.request) {
    const std::size_t device = replayed ? 0 : trace.pools[pool].device_bytes;
    verdict.capped = moment.capacity_bytes != 0 && room < device;
    verdict.remedy = FindRemedy(part ? *part : trace, uncapped, moment, room,
                                verdict.capped ? device : 0, thorough);
  } else if (thorough && diagnosis.needed_by_pool[pool] >=
                             moment.wanted_bytes() + kLeastWaste) {
    verdict.leaner = FindLeaner(part ? *part : trace, uncapped,
                                diagnosis.needed_by_pool[pool]);
  }
}

Trial TrySource(const Trace& trace, ReplayOptions options, Source source,
                std::size_t needed_by_the_options) {
  Trial trial{source, std::nullopt, needed_by_the_options};
  try {
    if (source != std::exchange(options.allocator.source, source)) {
      trial.needed_bytes = MinCapacity(trace, options);
    }
    trial.result = Replay(trace, options);
  } catch (const OutOfMemory&) {
    trial.result.reset();
  } catch (const InvalidArgument&) {
    trial.result.reset();
  }
  return trial;
}

}  // namespace

const char* Name(Cause cause) {
  return std::array{"demand", "fragmentation", "leak"}.at(
      static_cast<int>(cause));
}

std::vector<std::string> MissingParts(const Trace& trace) {
  std::vector<std::string> warnings;
  const Program& program = trace.program;
  if (program.lacks_start && trace.events.size() == trace.first_recorded) {
    warnings.emplace_back(
        "the snapshot has no history of allocations, so needed_bytes is only "
        "a floor, from the final state; call "
        "torch.cuda.memory._record_memory_history() before the work");
  } else if (program.lacks_start) {
    warnings.emplace_back(
        "the history lacks the start of the program, as when max_entries cuts "
        "it or recording begins late; an earlier peak may have been higher, so "
        "needed_bytes is only a floor");
  }
  if (program.lacks_end) {
    warnings.emplace_back(
        "the recording was cut short, as by a signal, an abort, _exit or a "
        "full disk, or the program is still running; needed_bytes is only a "
        "floor");
  }
  return warnings;
}

Diagnosis Diagnose(const Trace& trace, const ReplayOptions& options,
                   const DiagnosisOptions& how) {
  Diagnosis diagnosis;
  diagnosis.warnings = MissingParts(trace);
  diagnosis.warnings.insert(diagnosis.warnings.end(),
                            trace.merge_warnings.begin(),
                            trace.merge_warnings.end());
  diagnosis.profile =
      ProfileTrace(trace, options, how.for_a_page ? Profile::kSlices : 0);
  const ReplayOptions uncapped = Uncapped(trace, options);
  const bool thorough = how.thorough || IsShort(trace);
  FindNeeded(trace, uncapped, thorough, diagnosis);
  if (!thorough) {
    diagnosis.warnings.emplace_back(
        "to save time on a trace this large, needed_bytes is found to 2%; "
        "--min-capacity finds it to 0.5%");
  }
  for (const PoolProfile& pool : diagnosis.profile.pools) {
    diagnosis.growth.push_back(FindGrowth(trace, pool));
  }
  diagnosis.needed_is_floor = trace.program.lacks_start ||
                              trace.program.lacks_end ||
                              !trace.failures.empty();
  diagnosis.verdict = Judge(trace, diagnosis);
  FindAdvice(trace, uncapped, thorough, diagnosis);
  if (how.for_a_page && thorough) {
    for (const Source source : kSources) {
      diagnosis.trials.push_back(
          TrySource(trace, uncapped, source, diagnosis.needed_bytes));
    }
  }
  return diagnosis;
}

}  // namespace cucache::trace
