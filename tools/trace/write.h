#pragma once

#include "trace/output_file.h"
#include "trace/trace.h"

namespace cucache::trace {

// Writes format 1, with blocks numbered from 1 and only those optional columns
// that the trace needs.
void WriteTrace(const Trace& trace, OutputFile& out);

}  // namespace cucache::trace
