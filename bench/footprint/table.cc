#include "bench/footprint/table.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iterator>

#include "base/text.h"

namespace bench {
namespace {

struct Column {
  const char* name;
  int decimals;
  bool geometric;  // Its mean. That of a column with zeros is arithmetic.
};

// In the order of Table::Add.
constexpr Column kColumns[] = {
    {"held", 3, true},        {"smallest", 3, true},  {"plain", 3, true},
    {"vs_stock", 3, true},    {"failures", 0, false}, {"calls", 0, true},
    {"stalls", 0, false},     {"waits", 2, false},    {"warm_ns", 1, false},
    {"worst_ms", 2, false},   {"last_held", 3, true}, {"last_calls", 1, false},
    {"last_waits", 2, false}, {"last_step", 3, true}};
constexpr int kLabelWidth = 34;
constexpr int kCellWidth = 10;

std::optional<double> Ratio(double over, double under) {
  if (over == 0 || under == 0) return std::nullopt;
  return over / under;
}

double WaitsPer100Frees(const PassFigures& pass) {
  return 100 * Ratio(pass.waits, pass.frees).value_or(0);
}

}  // namespace

Table::Table(bool csv) : csv_(csv) {
  std::printf("%-*s", csv ? 0 : kLabelWidth, "load");
  for (const Column& column : kColumns) {
    std::printf("%c%*s", csv ? ',' : ' ', csv ? 0 : kCellWidth, column.name);
  }
  std::puts("");
}

void Table::Add(const Row& row) {
  const PassFigures& first = row.figures.first;
  const PassFigures& last = row.figures.last;
  rows_.push_back({Ratio(first.held_bytes, first.live_bytes),
                   Ratio(row.smallest_device_bytes, first.live_bytes),
                   Ratio(first.plain_bytes, first.live_bytes),
                   Ratio(first.held_bytes, row.stock_pytorch_bytes),
                   row.figures.failures, first.driver_calls, first.stalls,
                   WaitsPer100Frees(first), row.figures.warm_ns_a_block,
                   row.figures.worst_call_ns / 1e6,
                   Ratio(last.held_bytes, last.live_bytes), last.driver_calls,
                   WaitsPer100Frees(last), Ratio(row.figures.step, 1)});
  Print(csv_ ? cucache::detail::CsvText(row.load) : row.load, rows_.back());
}

void Table::Summarize() {
  Cells means(std::size(kColumns));
  Cells worsts(means.size());
  for (std::size_t i = 0; i < means.size(); ++i) {
    double sum = 0;
    int count = 0;
    for (const Cells& row : rows_) {
      const std::optional<double> cell = row[i];
      if (!cell) continue;
      sum += kColumns[i].geometric ? std::log(*cell) : *cell;
      ++count;
      means[i] = kColumns[i].geometric ? std::exp(sum / count) : sum / count;
      worsts[i] = std::max(worsts[i], cell);
    }
  }
  if (!csv_ && rows_.size() > 1) {
    Print("  mean", means);
    Print("  worst", worsts);
  }
  rows_.clear();
}

void Table::Print(const std::string& label, const Cells& cells) const {
  const int width = csv_ ? 0 : kCellWidth;
  std::printf("%-*s", csv_ ? 0 : kLabelWidth, label.c_str());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    std::putchar(csv_ ? ',' : ' ');
    if (const std::optional<double> cell = cells[i]) {
      std::printf("%*.*f", width, kColumns[i].decimals, *cell);
    } else {
      std::printf("%*s", width, csv_ ? "" : "-");
    }
  }
  std::puts("");
  std::fflush(stdout);
}

}  // namespace bench
