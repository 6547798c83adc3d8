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
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using Json = nlohmann::ordered_json;

struct DevicesArguments {
  std::optional<Backend> backend;  // kDefault is `auto`.
  bool json = false;
  DeviceCriteria criteria;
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

void ListDevices(const DevicesArguments& arguments, bool choosing) {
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
  const Context chosen = Context::FromCriteria(arguments.criteria, allocator);
  const std::vector<Row> rows = Survey(*allocator.driver());
  if (arguments.json) {
    const Json json{{"backend", Name(options.backend)},
                    {"devices", JsonOf(rows)},
                    {"chosen", chosen.devices()}};
    std::cout << json.dump(2) << "\n";
    return;
  }
  std::cout << "backend: " << Name(options.backend);
  if (!why_simulated.empty()) std::cout << " (no GPU: " << why_simulated << ")";
  std::cout << "\n" << TableOf(rows);
  if (choosing) {
    std::cout << fmt::format("chosen: {}\n", fmt::join(chosen.devices(), ", "));
  }
}

CLI::Validator NamesInto(std::vector<std::string>* names) {
  return ReadBy([names](const std::string& text) {
    names->clear();
    std::istringstream in(text + ",");
    for (std::string name; std::getline(in, name, ',');) {
      if (name.empty())
        throw InvalidArgument(trace::Quoted(text) + " has an empty name");
      names->push_back(name);
    }
  });
}

}  // namespace

void AddDevicesCommand(CLI::App& app) {
  const auto given = std::make_shared<DevicesArguments>();
  DeviceCriteria& criteria = given->criteria;
  CLI::App& command = *app.add_subcommand(
      "devices",
      "List the devices, and show which of them criteria would choose");
  command
      .add_option(
          "--backend", given->backend,
          "Whose devices; auto (the default) is CUDA's if there are any")
      ->type_name("auto|cuda|sim")
      ->transform(BackendName());
  command.add_flag("--json", given->json, "Print one JSON object");
  CLI::App& choice = *command.add_option_group("Criteria");
  choice
      .add_option(
          "--include",
          "Choose devices whose names contain one of these, in any case")
      ->type_name("NAME,...")
      ->transform(NamesInto(&criteria.include));
  choice.add_option("--exclude", "Pass over those that contain one of these")
      ->type_name("NAME,...")
      ->transform(NamesInto(&criteria.exclude));
  choice.add_flag("--unique-names", criteria.unique_names,
                  "Choose only the first device of each name");
  choice
      .add_option("--min-free", criteria.min_free_bytes,
                  "Choose devices with this much memory free")
      ->type_name("SIZE")
      ->transform(Size());
  choice
      .add_option("--count", criteria.count,
                  "Choose exactly this many (default: all that match)")
      ->type_name("N")
      ->transform(Count(1, std::numeric_limits<int>::max()));
  command.callback(
      [given, &choice] { ListDevices(*given, choice.count_all() != 0); });
}

}  // namespace cucache::cli
