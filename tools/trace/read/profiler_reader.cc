// PyTorch's profiler output: Chrome trace JSON with events named "[memory]".
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "trace/read/readers.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

namespace json = simdjson::ondemand;

static_assert(Input::kPadding >= simdjson::SIMDJSON_PADDING);

struct MemoryEvent {
  // Microseconds since 1970, to the nanosecond, are too fine for a double.
  long double time = 0;
  std::uint64_t address = 0;
  std::int64_t bytes = 0;  // Negative for a free.
  std::int64_t device = 0;
  std::int64_t allocated = -1;  // PyTorch's totals after the event, if given.
  std::int64_t reserved = -1;
  bool failed = false;
};

[[noreturn]] void FailAtByte(const Input& input, const char* place,
                             const std::string& cause) {
  input.Fail("at byte " + std::to_string(place - input.window().data()) + ", " +
             cause);
}

// simdjson checks only what it is asked for, so truncation and nesting are
// checked here. The profiler also copies names into strings unescaped; none of
// those is needed, so the bytes that JSON forbids are blanked.
void CheckAndClean(Input& input) {
  std::string closers;  // Of the brackets that are open.
  bool in_string = false;
  bool escaped = false;
  std::size_t done = 0;
  do {
    for (char& c : input.writable_window().subspan(done)) {
      if (static_cast<signed char>(c) < ' ') c = ' ';
      if (escaped) {
        escaped = false;
      } else if (in_string || c == '"') {
        escaped = c == '\\';
        in_string ^= c == '"';
      } else if (c == '}' || c == ']') {
        if (closers.empty() || closers.back() != c) {
          FailAtByte(input, &c, "it is not valid JSON: a bracket is stray");
        }
        closers.pop_back();
      } else if (c == '{' || c == '[') {
        if (closers.size() == kMaxNesting) {
          FailAtByte(input, &c,
                     "the JSON is over the limit of " +
                         Counted(kMaxNesting, "nested level"));
        }
        closers += c == '{' ? '}' : ']';
      }
    }
    done = input.window().size();
  } while (input.Extend());
  if (!closers.empty() || in_string) {
    FailAtByte(input, input.window().data() + done, "the JSON is truncated");
  }
}

class ProfilerReader {
 public:
  ProfilerReader(Input& input, TraceBuilder& builder)
      : input_(input), builder_(builder) {}

  void Read() {
    Collect();
    if (events_.empty()) {
      input_.Fail(cpu_events_ != 0
                      ? "it has only CPU memory events (" +
                            Grouped(cpu_events_) + "), and none from a GPU"
                      : "it has no [memory] events; profile with "
                        "profile_memory=True" +
                            std::string(kFormatsRead));
    }
    // Each thread's events are written together, so file order mispairs frees.
    std::stable_sort(
        events_.begin(), events_.end(),
        [](const auto& a, const auto& b) { return a.time < b.time; });
    std::uint64_t devices_seen = 0;
    for (const MemoryEvent& event : events_) {
      if (!builder_.Wants(event.device)) continue;
      const std::uint64_t bit = std::uint64_t{1} << event.device;
      Add(event, /*first=*/(devices_seen & bit) == 0);
      devices_seen |= bit;
    }
  }

 private:
  void Collect() {
    CheckAndClean(input_);
    const std::string_view text = input_.ReadAll();
    if (const simdjson::error_code error =
            parser_
                .iterate(text.data(), text.size(),
                         text.size() + Input::kPadding)
                .get(document_)) {
      input_.Fail(std::string("the JSON cannot be read: ") +
                  simdjson::error_message(error));
    }
    try {
      json::array events;
      if (document_.type().value() == json::json_type::array) {
        events = document_.get_array();
        return CollectEvents(events);
      }
      bool found = false;
      for (json::field field : document_.get_object()) {
        const bool has_events = field.key() == "traceEvents";
        if ((has_events || field.key() == "deviceProperties") &&
            Present(field.value().get(events))) {
          has_events ? CollectEvents(events) : CollectDevices(events);
          found |= has_events;
        }
      }
      if (!found) {
        input_.Fail(
            "it is JSON, but not a PyTorch profiler trace: it has no list "
            "'traceEvents'" +
            std::string(kFormatsRead));
      }
    } catch (const simdjson::simdjson_error& error) {
      FailHere(std::string("it is not valid JSON: ") + error.what());
    }
  }

  [[noreturn]] void FailHere(const std::string& cause) {
    const char* place = nullptr;
    if (document_.current_location().get(place) != simdjson::SUCCESS) {
      place = input_.window().data() + input_.window().size();
    }
    FailAtByte(input_, place, cause);
  }

  // False for a field that is absent or of another type; throws for bad syntax.
  static bool Present(simdjson::error_code error) {
    if (error == simdjson::SUCCESS) return true;
    if (error == simdjson::NO_SUCH_FIELD || error == simdjson::INCORRECT_TYPE) {
      return false;
    }
    throw simdjson::simdjson_error(error);
  }

  void CollectDevices(json::array& devices) {
    for (auto element : devices) {
      json::object device;
      std::int64_t id = 0;
      if (Present(element.get(device)) && Present(device["id"].get(id))) {
        Present(device["totalGlobalMem"].get(device_bytes_[id]));
      }
    }
  }

  void CollectEvents(json::array& events) {
    for (auto element : events) {
      json::object event;
      if (Present(element.get(event))) CollectEvent(event);
    }
  }

  void CollectEvent(json::object& object) {
    json::raw_json_string name;
    if (!Present(object["name"].get(name))) return;
    const bool failed = name.is_equal("[OutOfMemory]");
    if (!failed && !name.is_equal("[memory]")) return;

    MemoryEvent event;
    event.time = Time(object);
    json::object args;
    if (!Present(object["args"].get(args))) Lacks("args");
    std::int64_t device_type = 0;
    if (!Present(args["Device Type"].get(device_type))) Lacks("Device Type");
    if (device_type == 0) {
      ++cpu_events_;
      return;
    }
    if (!Present(args["Device Id"].get(event.device))) Lacks("Device Id");
    if (!Present(args["Bytes"].get(event.bytes))) Lacks("Bytes");
    event.failed = failed;
    if (!failed && !ReadAddress(args, &event.address)) {
      input_.Fail(
          "its [memory] events have no address ('Addr'), so frees cannot be "
          "paired with allocations; record it with a newer PyTorch");
    }
    Present(args["Total Allocated"].get(event.allocated));
    Present(args["Total Reserved"].get(event.reserved));
    if (event.bytes == 0) return;
    events_.push_back(event);
    builder_.CheckEventCount(events_.size());
  }

  // PyTorch writes a pointer as a signed number.
  static bool ReadAddress(json::object& args, std::uint64_t* address) {
    json::value value;
    if (!Present(args["Addr"].get(value))) return false;
    if (!value.is_negative()) return Present(value.get(*address));
    std::int64_t negative = 0;
    if (!Present(value.get(negative))) return false;
    *address = negative;
    return true;
  }

  long double Time(json::object& object) {
    std::string_view token;
    if (!Present(object["ts"].raw_json_token().get(token))) Lacks("ts");
    const std::string digits(token.substr(token.starts_with('"') ? 1 : 0));
    char* end = nullptr;
    const long double time = std::strtold(digits.c_str(), &end);
    if (end == digits.c_str() || !std::isfinite(time)) Lacks("ts");
    return time;
  }

  [[noreturn]] void Lacks(std::string_view key) {
    FailHere("a [memory] event has no valid " + Quoted(key));
  }

  // The file names threads but no streams, and PyTorch's threads share the
  // legacy stream, so all events are given to one thread.
  void Add(const MemoryEvent& event, bool first) {
    constexpr long double kLatest = 1e18;
    builder_.SetTime(
        static_cast<std::uint64_t>(std::clamp(event.time, 0.0L, kLatest)));
    if (first) {
      builder_.SetDeviceSize(event.device, device_bytes_[event.device]);
    }
    if (event.reserved >= 0) builder_.SetReserved(event.device, event.reserved);
    const std::int64_t change = event.failed ? 0 : event.bytes;
    if (first && event.allocated >= std::max(change, 0L)) {
      builder_.SetOlderTotal(
          event.device, static_cast<std::uint64_t>(event.allocated) - change);
      builder_.trace().program.lacks_start |= event.allocated != change;
    }
    Call call = PyTorchCall(event.device, /*stream=*/0);
    call.id = event.address;
    call.bytes = event.bytes;
    if (event.failed) {
      builder_.Fail(call);
    } else if (event.bytes > 0) {
      builder_.AllocLeniently(call);
    } else {
      call.bytes = -call.bytes;
      builder_.FreeLeniently(call);
    }
  }

  Input& input_;
  TraceBuilder& builder_;
  json::parser parser_;
  json::document document_;
  std::vector<MemoryEvent> events_;
  std::map<std::int64_t, std::uint64_t> device_bytes_;
  std::uint64_t cpu_events_ = 0;
};

}  // namespace

void ReadProfilerJson(Input& input, TraceBuilder& builder) {
  builder.trace().format = "PyTorch profiler trace";
  builder.trace().program.allocator = Program::Allocator::kPyTorch;
  ProfilerReader(input, builder).Read();
}

}  // namespace cucache::trace
