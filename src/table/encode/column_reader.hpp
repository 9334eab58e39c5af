#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {

/// The order of a column's dates: as it shows, or else as the table's other columns agree.
DateOrder date_order_of(const TableData& table, size_t column);

/// Reads the cells of one column in the way that its code says.
class ColumnReader {
 public:
  /// The index of a category that the code does not list.
  static constexpr double unseen = -1;

  ColumnReader(const TableData& table, size_t column, const ColumnCode& code);

  /// A cell's value or the index of its category, and NaN if it is missing. Throws if the cell is
  /// not of the column's kind.
  double value(size_t row) {
    const Cell cell = table_.columns[column_][row];
    return cell.is_number() && takes_plain_numbers_ ? cell.number() : convert(cell, row);
  }

  /// Whether a date was read in the learned order because the table shows none.
  [[nodiscard]] bool assumed_date_order() const { return assumed_date_order_; }

 private:
  double convert(Cell cell, size_t row);
  [[nodiscard]] double number(Cell cell, size_t row) const;
  double date(const std::string& text, size_t row);
  [[noreturn]] void refuse_cell(size_t row, const std::string& complaint) const;

  const TableData& table_;
  size_t column_;
  const ColumnCode& code_;
  bool takes_plain_numbers_;
  DateOrder date_order_ = DateOrder::unknown;
  bool assumed_date_order_ = false;
  std::unordered_map<std::string, double> labels_;  // the index of each category
  std::unordered_map<std::string, double> keys_;
};

}  // namespace gvi::detail
