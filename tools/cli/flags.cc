#include "tools/cli/flags.h"

#include <charconv>

#include "cucache/error.h"
#include "cucache/options.h"
#include "trace/text.h"

namespace cucache::cli {

CLI::Validator ReadBy(const std::function<void(std::string&)>& read) {
  const auto complaint = [read](std::string& text) -> std::string {
    try {
      read(text);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  return {complaint, ""};
}

CLI::Validator Size(bool may_be_zero) {
  return ReadBy([=](std::string& text) {
    text = std::to_string(ParseBytes(text));
    if (text == "0" && !may_be_zero) {
      throw InvalidArgument("the size must be more than 0");
    }
  });
}

CLI::Validator Count(std::uint64_t least, std::uint64_t most) {
  return ReadBy([=](std::string& text) {
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || rest != end || value < least || value > most) {
      throw InvalidArgument(
          trace::Quoted(text) + " is not a whole number from " +
          trace::Grouped(least) + " to " + trace::Grouped(most));
    }
    text = std::to_string(value);
  });
}

CLI::Validator BackendName() {
  return ReadBy([](std::string& text) {
    if (text != "auto" && text != "cuda" && text != "sim") {
      throw InvalidArgument(trace::Quoted(text) + " is not auto, cuda or sim");
    }
    const Backend backend = text == "auto"   ? Backend::kDefault
                            : text == "cuda" ? Backend::kCuda
                                             : Backend::kSim;
    text = std::to_string(static_cast<int>(backend));
  });
}

void AddOptionFlag(CLI::App& command, const std::string& name,
                   const char* value, const char* help, const SetOption& set) {
  command.add_option("--" + name)
      ->description(help)
      ->type_name(value)
      ->transform(ReadBy([=](const std::string& text) {
        CuAllocatorOptions().Set(name, text);
        set(name, text);
      }));
}

void AddCachingFlags(CLI::App& command, const SetOption& set) {
  AddOptionFlag(command, "source", "segments|mapped|direct",
                "Where memory comes from", set);
  AddOptionFlag(command, "memory-factor", "F",
                "Aim for bytes held over the peak in use", set);
  AddOptionFlag(command, "delete-factor", "F",
                "Least share of the peak that an eviction frees", set);
  AddOptionFlag(command, "limit", "SIZE", "Hard cap on the device memory held",
                set);
  AddOptionFlag(command, "initial-reservation", "SIZE",
                "Memory taken at the first allocation", set);
  AddOptionFlag(command, "prefer", "memory|overlap",
                "Whether to hold less memory, or to stall streams less", set);
  AddOptionFlag(command, "stitch", "on|off",
                "Whether `mapped` may map a chunk at several addresses", set);
  command.add_flag_callback(
      "--no-cache", [set] { set("cache-memory", "0"); },
      "Send every call to the driver");
}

}  // namespace cucache::cli
