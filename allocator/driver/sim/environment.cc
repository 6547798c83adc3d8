#include "driver/sim/environment.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "cucache/error.h"
#include "driver/sim/common.h"

namespace cucache::detail::sim {

SimulatorOptions OptionsFromEnvironment() {
  SimulatorOptions options;
  if (const char* text = std::getenv("CUCACHE_SIM_DEVICES"); text && *text) {
    const char* end = text + std::strlen(text);
    const auto [rest, error] = std::from_chars(text, end, options.devices);
    if (error != std::errc() || rest != end || options.devices < 1 ||
        options.devices > kMaxDevices) {
      throw InvalidArgument("CUCACHE_SIM_DEVICES: '" + std::string(text) +
                            "' is not a number from 1 to 64");
    }
  }
  if (const char* text = std::getenv("CUCACHE_SIM_CAPACITY"); text && *text) {
    try {
      options.capacity = ParseBytes(text);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(std::string("CUCACHE_SIM_CAPACITY: ") +
                            error.what());
    }
  }
  options.prices = Prices::FromEnvironment();
  return options;
}

}  // namespace cucache::detail::sim
