#include "cucache/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <variant>

#include "base/messages.h"
#include "base/switch.h"
#include "cucache/error.h"

namespace cucache {
namespace {

using Options = CuAllocatorOptions;
using detail::Quote;
using detail::Word;

struct Field {
  std::string_view name;
  std::variant<Backend Options::*, Source Options::*, Prefer Options::*,
               double Options::*, std::size_t Options::*, bool Options::*,
               int Options::*, std::string Options::*>
      member;
};

constexpr std::array kFields{
    Field{"backend", &Options::backend},
    Field{"source", &Options::source},
    Field{"memory_factor", &Options::memory_factor},
    Field{"delete_factor", &Options::delete_factor},
    Field{"limit", &Options::limit},
    Field{"pinned_limit", &Options::pinned_limit},
    Field{"managed_limit", &Options::managed_limit},
    Field{"initial_reservation", &Options::initial_reservation},
    Field{"cache_memory", &Options::cache_memory},
    Field{"wait_on_free", &Options::wait_on_free},
    Field{"device", &Options::device},
    Field{"report", &Options::report},
    Field{"trace", &Options::trace},
    Field{"fill_on_allocate", &Options::fill_on_allocate},
    Field{"fill_on_free", &Options::fill_on_free},
    Field{"guard_bytes", &Options::guard_bytes},
    Field{"nvtx", &Options::nvtx},
    Field{"prefer", &Options::prefer},
    Field{"long_lived_streams", &Options::long_lived_streams},
    Field{"stitch", &Options::stitch},
    Field{"keep_to_stream", &Options::keep_to_stream},
    Field{"stacks", &Options::stacks},
};

template <typename Enum>
Enum Choose(std::string_view text, std::initializer_list<Enum> choices) {
  std::string names;
  for (const Enum choice : choices) {
    if (Word(text) == Name(choice)) return choice;
    names += std::string(names.empty() ? "" : ", ") + Name(choice);
  }
  throw InvalidArgument(Quote(text) + " is not one of " + names);
}

bool Whole(std::from_chars_result result, const std::string& word) {
  return result.ec == std::errc() && result.ptr == word.data() + word.size();
}

void Parse(std::string_view text, Backend* value) {
  *value = Choose(text, {Backend::kCuda, Backend::kSim});
}

void Parse(std::string_view text, Source* value) {
  *value = Choose(text, {Source::kSegments, Source::kMapped, Source::kDirect});
}

void Parse(std::string_view text, double* value) {
  const std::string word = Word(text);
  if (!Whole(std::from_chars(word.data(), word.data() + word.size(), *value),
             word)) {
    throw InvalidArgument(Quote(text) + " is not a number such as 1.25");
  }
}

void Parse(std::string_view text, std::size_t* value) {
  *value = ParseBytes(text);
}

void Parse(std::string_view text, Prefer* value) {
  *value = Choose(text, {Prefer::kMemory, Prefer::kOverlap});
}

void Parse(std::string_view text, bool* value) {
  *value = detail::ParseSwitch(text);
}

void Parse(std::string_view text, int* value) {
  const std::string word = Word(text);
  const bool hex = word.starts_with("0x");
  if (!Whole(std::from_chars(word.data() + (hex ? 2 : 0),
                             word.data() + word.size(), *value, hex ? 16 : 10),
             word)) {
    throw InvalidArgument(Quote(text) + " is not a whole number");
  }
}

void Parse(std::string_view text, std::string* value) { *value = text; }

// The limit is a size or a percentage, and either replaces the other.
void AssignLimit(Options* options, std::string_view text) {
  std::string word = Word(text);
  if (!word.ends_with('%')) {
    options->limit = ParseBytes(text);
    options->limit_share = 0;
    return;
  }
  word.pop_back();
  double percent = 0;
  Parse(word, &percent);
  if (!(percent > 0 && percent <= 100)) {
    throw InvalidArgument(Quote(text) + " is not above 0% and at most 100%");
  }
  options->limit = 0;
  options->limit_share = percent / 100;
}

// Errors start with `label`, which is what the user calls the option.
void Assign(Options* options, const Field& field, std::string_view text,
            const std::string& label) {
  try {
    if (field.name == "limit") return AssignLimit(options, text);
    std::visit(
        [&](auto member) {
          auto value = options->*member;
          Parse(text, &value);
          options->*member = value;
        },
        field.member);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(label + ": " + error.what());
  }
}

std::string Variable(std::string_view name) {
  std::string variable = "CUCACHE_";
  for (const char c : name) variable += static_cast<char>(std::toupper(c));
  return variable;
}

void Demand(bool holds, std::string_view name, const std::string& rule) {
  if (holds) return;
  throw InvalidArgument(std::string(name) + " (" + Variable(name) +
                        ") must be " + rule);
}

}  // namespace

Options Options::FromEnvironment() {
  Options options;
  for (const Field& field : kFields) {
    const std::string variable = Variable(field.name);
    const char* text = std::getenv(variable.c_str());
    if (text != nullptr && *text != '\0')
      Assign(&options, field, text, variable);
  }
  options.Check();
  return options;
}

void Options::Set(std::string_view name, std::string_view value) {
  std::string word = Word(name);
  std::replace(word.begin(), word.end(), '-', '_');
  std::string names;
  for (const Field& field : kFields) {
    if (field.name == word) return Assign(this, field, value, word);
    names += std::string(names.empty() ? "" : ", ") + std::string(field.name);
  }
  throw InvalidArgument("there is no option " + Quote(name) + "; there are " +
                        names);
}

void Options::Check() const {
  using detail::FormatNumber;
  Demand(backend >= Backend::kDefault && backend <= Backend::kSim, "backend",
         "cuda or sim");
  Demand(source >= Source::kSegments && source <= Source::kDirect, "source",
         "segments, mapped or direct");
  Demand(
      memory_factor >= 1 && std::isfinite(memory_factor), "memory_factor",
      "a finite number of at least 1, not " + FormatNumber(memory_factor, 3));
  Demand(delete_factor >= 0 && delete_factor < 1, "delete_factor",
         "at least 0 and under 1, not " + FormatNumber(delete_factor, 3));
  Demand(prefer == Prefer::kMemory || prefer == Prefer::kOverlap, "prefer",
         "memory or overlap");
  Demand(limit_share >= 0 && limit_share <= 1, "limit",
         "a share from 0 to 1, not " + FormatNumber(limit_share, 3));
  Demand(stacks >= 0 && stacks <= 256, "stacks", "a depth from 0 to 256");
  Demand(limit == 0 || initial_reservation <= limit, "initial_reservation",
         "within the limit of " + FormatBytes(limit));
  Demand(initial_reservation < std::size_t{1} << 47, "initial_reservation",
         "under 128 TiB");
  Demand(initial_reservation == 0 || source != Source::kDirect,
         "initial_reservation", "0 with source=direct, which has no arena");
  Demand(device >= kCurrentDevice, "device", "an index, -1 or -2");
  const std::string byte = "a byte value from 0 to 255, or -1 for none";
  Demand(fill_on_allocate >= -1 && fill_on_allocate <= 255, "fill_on_allocate",
         byte);
  Demand(fill_on_free >= -1 && fill_on_free <= 255, "fill_on_free", byte);
  Demand(guard_bytes <= 1 << 20, "guard_bytes", "at most 1 MiB");
  Demand(trace.empty() || trace != report, "trace",
         "another file than the report's");
}

}  // namespace cucache
