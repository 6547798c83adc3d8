#pragma once

#include "trace/output_file.h"
#include "trace/trace.h"

namespace cucache::trace {

// Writes format 2, in the recorder's columns, with blocks numbered from 1.
void WriteTrace(const Trace& trace, OutputFile& out);

}  // namespace cucache::trace
