#include "trace/diagnose/remedy.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/placement_options.h"
#include "trace/replay/capacity.h"
#include "trace/replay/settings.h"

namespace cucache::trace {
namespace {

// A file ends at its failure, and the program may go on to ask for more. So
// settings that fit in this share of the room come before any that barely do.
constexpr double kComfortable = 0.95;

ReplayOptions With(ReplayOptions options, Source source) {
  options.allocator.source = source;
  if (source == Source::kMapped) options.allocator.stitch = true;
  if (source == Source::kDirect) options.allocator.initial_reservation = 0;
  return options;
}

Remedy Describe(const Program& program, const ReplayOptions& options,
                std::size_t capacity) {
  Remedy remedy{options.allocator.source, capacity, {}};
  const auto had = detail::PlacementOptions(OptionsOf(program));
  for (const auto& option : detail::PlacementOptions(options.allocator)) {
    if (std::ranges::find(had, option) != had.end()) continue;
    remedy.changes.push_back(
        {option.first, option.second,
         std::ranges::any_of(program.settings, [&](const auto& setting) {
           return setting.name == option.first && setting.in_code;
         })});
  }
  return remedy;
}

// The least change first, and each once.
std::vector<ReplayOptions> Candidates(ReplayOptions options) {
  std::vector<ReplayOptions> all;
  const auto add = [&](const ReplayOptions& one) {
    if (std::ranges::none_of(all, [&](const ReplayOptions& other) {
          return detail::PlacementOptions(other.allocator) ==
                 detail::PlacementOptions(one.allocator);
        })) {
      all.push_back(one);
    }
  };
  add(options);
  for (const Prefer prefer : {options.allocator.prefer, Prefer::kMemory}) {
    options.allocator.prefer = prefer;
    add(With(options, Source::kSegments));
    add(With(options, Source::kMapped));
  }
  add(With(options, Source::kDirect));
  return all;
}

// A cap is tried as a cap, since a pool grows otherwise on a larger device.
bool Completes(const Trace& trace, ReplayOptions options, std::size_t room,
               std::size_t device) try {
  if (room < MostLiveOnADevice(trace)) return false;
  if (room < device) options.allocator.limit = room;
  return Fits(trace, options, std::max(room, device));
} catch (const InvalidArgument&) {
  return false;  // `direct` refuses large alignments, for one.
}

}  // namespace

std::optional<Remedy> FindRemedy(const Trace& trace,
                                 const ReplayOptions& options,
                                 const Moment& failure, std::size_t room,
                                 std::size_t device, bool thorough) {
  const Program& program = trace.program;
  const std::vector<ReplayOptions> candidates = Candidates(options);
  std::optional<Remedy> barely;
  for (const ReplayOptions& candidate : candidates) {
    Remedy remedy = Describe(program, candidate, room);
    // The program has failed with these, whatever a replay may say.
    const bool disproved = failure.kind == Moment::Kind::kRecordedFailure &&
                           program.on_cucache() && remedy.changes.empty();
    const bool slow = remedy.source == Source::kDirect;
    if (disproved || (slow && barely) ||
        !Completes(trace, candidate, room, device)) {
      continue;
    }
    const auto less = static_cast<std::size_t>(room * kComfortable);
    if (!thorough || Completes(trace, candidate, less, 0)) return remedy;
    if (!barely) barely = remedy;
  }
  if (barely || room >= device || program.in_pytorch()) return barely;
  for (const ReplayOptions& candidate : candidates) {
    if (!Completes(trace, candidate, device, device)) continue;
    Remedy remedy = Describe(program, candidate, device);
    remedy.changes.push_back({"limit", "0"});
    return remedy;
  }
  return std::nullopt;
}

std::optional<Remedy> FindLeaner(const Trace& trace,
                                 const ReplayOptions& options,
                                 std::size_t needed) {
  const ReplayOptions mapped = With(options, Source::kMapped);
  const auto less = static_cast<std::size_t>(needed * kComfortable);
  if (!Completes(trace, mapped, less, 0)) return std::nullopt;
  return Describe(trace.program, mapped, RoughCapacity(trace, mapped, less));
}

std::string LineFor(const Program& program, const Remedy& remedy) {
  std::vector<Program::Setting> changes = remedy.changes;
  // A program on cucache keeps the rest of its settings.
  if (std::ranges::count(changes, "source", &Program::Setting::name) == 0 &&
      (!program.on_cucache() || program.in_pytorch() || changes.empty())) {
    changes.insert(changes.begin(), {"source", Name(remedy.source)});
  }
  std::string words;
  for (const auto& [name, value, in_code] : changes) {
    if (program.in_pytorch()) {
      words +=
          fmt::format(R"({}{}="{}")", words.empty() ? "" : ", ", name, value);
    } else {
      words += fmt::format(" {}={}", VariableFor(name), value);
    }
  }
  return program.in_pytorch()
             ? "import cucache; cucache.torch.install(" + words + ")"
             : "export" + words;
}

}  // namespace cucache::trace
