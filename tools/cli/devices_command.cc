#include "tools/cli/devices_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "cucache/context.h"
#include "cucache/driver.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using Json = nlohmann::ordered_json;
using Text = const std::string&;

struct DevicesArguments {
  std::optional<Backend> backend;  // kDefault is `auto`.
  bool json = false;
  std::optional<DeviceCriteria> criteria;

  DeviceCriteria& Criteria() {
    return criteria ? *criteria : criteria.emplace();
  }
};

struct Row {
  int index = 0;
  DeviceInfo info;
  // Unknown for a device that another process has to itself, say.
  std::optional<std::size_t> free_bytes;
};

std::vector<Row> Survey(Driver& driver) {
  int count = 0;
  driver.Check(driver.DeviceCount(&count), "find a GPU");
  std::vector<Row> rows(count);
  for (int i = 0; i < count; ++i) {
    Row& row = rows[i];
    row.index = i;
    driver.Check(driver.GetDeviceInfo(i, &row.info), "query a device");
    std::size_t free = 0;
    std::size_t total = 0;
    if (driver.MemoryInfo(i, &free, &total) == Status::kSuccess) {
      row.free_bytes = free;
    }
  }
  return rows;
}

std::string Capability(const DeviceInfo& info) {
  return fmt::format("{}.{}", info.compute_major, info.compute_minor);
}

std::string TableOf(const std::vector<Row>& rows) {
  constexpr const char* kLine = "{:>6}  {:>10}  {:>10}  {:>7}  {:<10}  {}\n";
  std::string text = fmt::format(kLine, "device", "total", "free", "compute",
                                 "managed", "name");
  for (const Row& row : rows) {
    text +=
        fmt::format(kLine, row.index, FormatBytes(row.info.total_bytes),
                    row.free_bytes ? FormatBytes(*row.free_bytes) : "unknown",
                    Capability(row.info),
                    !row.info.managed_memory             ? "no"
                    : row.info.concurrent_managed_access ? "concurrent"
                                                         : "yes",
                    trace::Printable(row.info.name));
  }
  return text;
}

Json JsonOf(const std::vector<Row>& rows) {
  Json devices = Json::array();
  for (const Row& row : rows) {
    devices.push_back(
        {{"index", row.index},
         {"name", trace::Printable(row.info.name)},
         {"total_bytes", row.info.total_bytes},
         {"free_bytes", row.free_bytes ? Json(*row.free_bytes) : Json()},
         {"compute_capability", Capability(row.info)},
         {"managed_memory", row.info.managed_memory},
         {"concurrent_managed_access", row.info.concurrent_managed_access}});
  }
  return devices;
}

int ListDevices(const DevicesArguments& arguments) {
  CuAllocatorOptions options;
  options.backend = arguments.backend
                        ? *arguments.backend
                        : CuAllocatorOptions::FromEnvironment().backend;
  std::string why_simulated;
  if (options.backend == Backend::kDefault) {
    options.backend =
        CudaAvailable(&why_simulated) ? Backend::kCuda : Backend::kSim;
  }
  CuMemoryAllocator allocator(options);
  const Context chosen = Context::FromCriteria(
      arguments.criteria.value_or(DeviceCriteria()), allocator);
  const std::vector<Row> rows = Survey(*allocator.driver());
  if (arguments.json) {
    const Json json{{"backend", Name(options.backend)},
                    {"devices", JsonOf(rows)},
                    {"chosen", chosen.devices()}};
    std::cout << json.dump(2) << "\n";
    return kSuccess;
  }
  std::cout << "backend: " << Name(options.backend);
  if (!why_simulated.empty()) std::cout << " (no GPU: " << why_simulated << ")";
  std::cout << "\n" << TableOf(rows);
  if (arguments.criteria) {
    std::cout << fmt::format("chosen: {}\n", fmt::join(chosen.devices(), ", "));
  }
  return kSuccess;
}

std::vector<std::string> SplitNames(Text text) {
  std::vector<std::string> names;
  std::istringstream in(text + ",");
  for (std::string name; std::getline(in, name, ',');) {
    if (name.empty()) {
      throw InvalidArgument(trace::Quoted(text) + " has an empty name");
    }
    names.push_back(name);
  }
  return names;
}

}  // namespace

Command DevicesCommand() {
  const auto given = std::make_shared<DevicesArguments>();
  return {
      "devices",
      "List the devices, and show which of them criteria would choose",
      {
          {"--backend", "auto|cuda|sim",
           "Whose devices; auto (the default) is CUDA's if there are any",
           [given](Text text) { given->backend = ParseBackend(text); }},
          {"--json", "", "Print one JSON object",
           [given](Text) { given->json = true; }},
          {"--include", "NAME,...",
           "Choose devices whose names contain one of these, in any case",
           [given](Text text) {
             given->Criteria().include = SplitNames(text);
           }},
          {"--exclude", "NAME,...", "Pass over those that contain one of these",
           [given](Text text) {
             given->Criteria().exclude = SplitNames(text);
           }},
          {"--unique-names", "", "Choose only the first device of each name",
           [given](Text) { given->Criteria().unique_names = true; }},
          {"--min-free", "SIZE", "Choose devices with this much memory free",
           [given](Text text) {
             given->Criteria().min_free_bytes = ParseBytes(text);
           }},
          {"--count", "N", "Choose exactly this many (default: all that match)",
           [given](Text text) {
             given->Criteria().count =
                 ParseCount(text, 1, std::numeric_limits<int>::max());
           }},
      },
      [given] { return ListDevices(*given); },
  };
}

}  // namespace cucache::cli
