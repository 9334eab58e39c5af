#include "table/read/totals.hpp"

#include <cmath>
#include <span>

namespace gvi::detail {
namespace {

/// A cell's value, or else 0.
double amount_in(const TableData& table, Cell cell) {
  if (!cell.is_text()) return cell.is_number() ? cell.number() : 0;
  return parse_number(table.text(cell), table.decimal).value_or(Number{}).value;
}

/// The place value of the last digit that is not 0.
double last_place(double value) {
  double place = std::pow(10, std::floor(std::log10(std::abs(value))));
  while (std::abs(std::remainder(value, place)) > 1e-11 * std::abs(value)) place /= 10;
  return place;
}

}  // namespace

void ColumnSums::add(const TableData& table, size_t rows) {
  sums_.resize(table.columns.size());
  for (size_t column = 0; column < sums_.size(); ++column) {
    Sum sum = sums_[column];
    size_t words = 0;  // a column of them is not worth parsing
    for (const Cell cell : std::span(table.columns[column]).first(rows)) {
      const double value = cell.is_number() ? cell.number() : amount_in(table, cell);
      if (cell.is_text() && value == 0 && ++words > 100 + sum.count) break;
      sum = {sum.values + value, sum.squares + (value * value),
             std::max(sum.largest, std::abs(value)), sum.count + (value != 0 ? 1 : 0)};
    }
    sums_[column] = sum;
  }
}

bool ColumnSums::match_last_row(const TableData& table) const {
  double chance = 1;  // that a row of data would match so well
  double tries = 0;
  for (size_t column = 0; column < sums_.size(); ++column) {
    const Sum& sum = sums_[column];
    const double last = amount_in(table, table.columns[column].back());
    if (!std::isnormal(last * last) || sum.count < 2) continue;
    tries += 1;
    const double size = std::abs(last);
    const double place = last_place(last);
    const double gap = std::abs(last - sum.values);
    // Cells are often rounded after they were summed. A doubling series must match exactly.
    const bool may_be_rounded = place < 1 || size > 3 * sum.largest;
    if (gap > (may_be_rounded ? std::min(place, 1.0) * std::sqrt(sum.count) : 0) + (1e-9 * size))
      continue;
    chance *= std::min(1.0, std::max(place, 2 * gap) / std::max(size, std::sqrt(sum.squares))) *
              std::pow(std::min(1.0, sum.largest / size), 2);
  }
  return tries > 0 && chance * tries < 1e-3;
}

}  // namespace gvi::detail
