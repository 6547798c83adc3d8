// The usage report and the out-of-memory message.
#pragma once

#include <string>
#include <vector>

#include "cucache/options.h"
#include "cucache/stats.h"
#include "report/linkage.h"

namespace cucache::detail {

struct Usage {
  Backend backend = Backend::kDefault;
  std::vector<CuAllocatorStats> pools;
  std::vector<BlockInfo> live;
  std::vector<UnseenLibrary> unseen{};
  bool cut_short = false;  // The process died, so `live` is not known.
};

std::string FormatText(const Usage& usage);
std::string FormatJson(const Usage& usage);

// To "stderr", "stdout" or a file, as JSON if its name ends so. If the file
// cannot be written, the report goes to stderr.
void WriteReport(const Usage& usage, const std::string& destination);

// Why `bytes` did not fit in `pool`, whose blocks are `live`, and what to try.
// `in_capture` says that a GraphScope is open somewhere in the process.
std::string DescribeExhaustion(std::size_t bytes, const CuAllocatorStats& pool,
                               const std::vector<BlockInfo>& live,
                               bool in_capture);

}  // namespace cucache::detail
