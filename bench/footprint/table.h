#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/footprint/measure.h"

namespace bench {

struct Row {
  std::string load;
  Figures figures;
  // These are 0 where they are not known.
  std::size_t smallest_device_bytes = 0;
  std::size_t stock_pytorch_bytes = 0;
};

// Prints rows as they come, in aligned columns or as CSV.
class Table {
 public:
  explicit Table(bool csv);

  void Add(const Row& row);
  // Prints the mean and the worst of the rows since the last summary.
  void Summarize();

 private:
  using Cells = std::vector<std::optional<double>>;

  void Print(const std::string& label, const Cells& cells) const;

  const bool csv_;
  std::vector<Cells> rows_;
};

}  // namespace bench
