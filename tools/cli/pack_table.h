// The table that `cucache pack` reads and writes: MiniMalloc's CSV.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cucache/planner.h"
#include "trace/output_file.h"
#include "trace/read/load.h"

namespace cucache::cli {

struct PackTable {
  // A row's cells as they will be written, before and after its offset.
  struct Row {
    std::string before;
    std::string after;
  };

  std::string name;  // The file's, fit to print.
  PlanProblem problem;
  std::string header;
  std::vector<Row> rows;
  std::vector<std::string> warnings;
};

// Reads a table of buffers, or a trace in any format. Throws InvalidArgument
// with the file, the line and the cause.
PackTable ReadPackTable(const std::string& path,
                        const trace::LoadOptions& options = {});

void WritePackTable(const PackTable& table,
                    const std::vector<std::size_t>& offsets,
                    trace::OutputFile& out);

}  // namespace cucache::cli
