#include "trace/load.h"

#include "trace/readers.h"

namespace cucache::trace {

Trace LoadTrace(const std::string& path, const LoadOptions& options) {
  Input input(path, options.max_bytes);
  TraceBuilder builder(input, options);
  CsvReader table(input, {"op", "bytes", "pointer"});
  ReadNativeCsv(table, builder);
  return builder.Finish();
}

}  // namespace cucache::trace
