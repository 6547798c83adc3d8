// Reads price files, and scales prices.
#include "cucache/prices.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <system_error>
#include <vector>

#include "base/messages.h"
#include "cucache/error.h"

namespace cucache {
namespace {

// A list is about a kilobyte, so anything this long is some other file.
constexpr std::size_t kMaxPriceFileBytes = 1 << 16;
// Far above any real price or scale, and low enough that sums stay finite.
constexpr double kMaxPriceNumber = 1e9;

// One price, under its name in a file.
struct PriceEntry {
  std::string_view name;
  double* us;
  double* us_per_mib = nullptr;
};

std::vector<PriceEntry> MemoryPriceEntries(Prices& p) {
  const auto sized = [](std::string_view name, SizedPrice& price) {
    return PriceEntry{name, &price.us, &price.us_per_mib};
  };
  return {sized("cudaMalloc", p.allocate),
          sized("cudaFree", p.release),
          {"cudaMalloc.small", &p.allocate_small},
          {"cudaFree.small", &p.release_small},
          sized("cudaHostAlloc", p.allocate_pinned),
          sized("cudaFreeHost", p.release_pinned),
          {"cuMemAddressReserve", &p.reserve_addresses},
          {"cuMemAddressFree", &p.free_addresses},
          sized("cuMemCreate", p.create_physical),
          sized("cuMemMap", p.map),
          sized("cuMemSetAccess", p.grant_access),
          sized("cuMemUnmap", p.unmap),
          sized("cuMemRelease", p.release_physical)};
}

std::vector<PriceEntry> AllPriceEntries(Prices& p) {
  std::vector<PriceEntry> entries = {
      {"cudaMallocAsync", &p.allocate_async},
      {"cudaFreeAsync", &p.release_async},
      {"cudaEventCreate", &p.create_event},
      {"cudaEventDestroy", &p.destroy_event},
      {"cudaEventRecord", &p.record_event},
      {"cudaEventQuery", &p.query_finished},
      {"cudaEventQuery.pending", &p.query_pending},
      {"cudaStreamWaitEvent", &p.wait_event},
      {"cudaEventSynchronize", &p.synchronize_event},
      {"cudaStreamSynchronize", &p.synchronize_stream},
      {"cudaDeviceSynchronize", &p.synchronize_device},
      {"cudaStreamGetCaptureInfo", &p.query_capture},
      {"cudaGetDevice", &p.current_device},
      {"cudaStreamGetId", &p.stream_id},
      {"cudaMemGetInfo", &p.memory_info},
      {"other", &p.other}};
  std::ranges::copy(MemoryPriceEntries(p), std::back_inserter(entries));
  return entries;
}

bool InPriceRange(double value) {
  return value >= 0 && value <= kMaxPriceNumber;
}

double ParsePriceNumber(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || rest != end || !InPriceRange(value)) {
    throw InvalidArgument(detail::Quote(text.substr(0, 40)) +
                          " is not a number from 0 to 1e9");
  }
  return value;
}

// `words` is a line: a name, and one or two numbers.
void SetPrice(Prices& prices, const std::vector<std::string>& words) {
  const std::vector<PriceEntry> entries = AllPriceEntries(prices);
  const auto entry = std::ranges::find(entries, words[0], &PriceEntry::name);
  if (entry == entries.end()) {
    throw InvalidArgument(detail::Quote(words[0].substr(0, 40)) +
                          " is not a call that has a price");
  }
  const bool sized = entry->us_per_mib != nullptr;
  if (words.size() != 2 && !(sized && words.size() == 3)) {
    throw InvalidArgument(words[0] + " takes its microseconds" +
                          (sized ? ", then perhaps its microseconds per MiB"
                                 : ", and no other number"));
  }
  *entry->us = ParsePriceNumber(words[1]);
  if (sized) {
    *entry->us_per_mib = words.size() == 3 ? ParsePriceNumber(words[2]) : 0;
  }
}

std::string ReadPriceFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxPriceFileBytes, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    throw InvalidArgument("cannot read " + path + ": " +
                          std::generic_category().message(errno));
  }
  if (!file.eof())
    throw InvalidArgument(path + " is too long for a price list");
  text.resize(file.gcount());
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

// Runs `use` on the variable's text, if it has any.
template <typename Use>
void WithPriceVariable(const char* name, Use use) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return;
  try {
    use(text);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(std::string(name) + ": " + error.what());
  }
}

}  // namespace

Prices Prices::Load(const std::string& path) {
  Prices prices;
  std::set<std::string> named;
  std::istringstream lines(ReadPriceFile(path));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream content(line.substr(0, line.find('#')));
    const std::vector<std::string> words(
        std::istream_iterator<std::string>(content), {});
    if (words.empty()) continue;
    try {
      SetPrice(prices, words);
      if (!named.insert(words[0]).second) {
        throw InvalidArgument(words[0] + " has been given a price already");
      }
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(path + ", line " + std::to_string(number) + ": " +
                            error.what());
    }
  }
  if (named.empty()) throw InvalidArgument(path + " holds no prices");
  return prices;
}

Prices Prices::FromEnvironment() {
  Prices prices;
  WithPriceVariable("CUCACHE_SIM_PRICES",
                    [&](const char* path) { prices = Load(path); });
  WithPriceVariable("CUCACHE_SIM_PRICE_SCALE", [&](const char* factor) {
    prices = prices.WithMemoryScaled(ParsePriceNumber(factor));
  });
  return prices;
}

Prices Prices::WithMemoryScaled(double factor) const {
  if (!InPriceRange(factor)) {
    throw InvalidArgument("a scale for prices must be a number from 0 to 1e9");
  }
  Prices scaled = *this;
  for (const PriceEntry& entry : MemoryPriceEntries(scaled)) {
    *entry.us *= factor;
    if (entry.us_per_mib != nullptr) *entry.us_per_mib *= factor;
  }
  return scaled;
}

}  // namespace cucache
