// One reader for each format. LoadTrace picks among them.
#pragma once

#include "trace/builder.h"
#include "trace/csv_reader.h"
#include "trace/input.h"

namespace cucache::trace {

void ReadNativeCsv(CsvReader& table, TraceBuilder& builder);

}  // namespace cucache::trace
