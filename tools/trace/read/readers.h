// One reader for each format. LoadTrace picks among them, and adds the file and
// line to any TraceBuilder::Refusal that they throw.
#pragma once

#include "trace/read/builder.h"
#include "trace/read/csv_reader.h"
#include "trace/read/input.h"

namespace cucache::trace {

// Comes before the header is looked for, as a later format may have another.
void CheckFormatVersion(const Input& input);

// A call as cucache would get it from PyTorch, whose stream 0 is the legacy
// one.
inline Call PyTorchCall(std::uint64_t device, std::uint64_t stream) {
  return {.form = stream == 0 ? Call::Form::kLegacy : Call::Form::kStream,
          .stream = stream,
          .alignment = 512,
          .device = device};
}

void ReadNativeCsv(CsvReader& table, TraceBuilder& builder);
void ReadRmmLog(CsvReader& table, TraceBuilder& builder);
void ReadSnapshot(Input& input, TraceBuilder& builder);
void ReadProfilerJson(Input& input, TraceBuilder& builder);

}  // namespace cucache::trace
