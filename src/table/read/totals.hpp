#pragma once

#include "table/read/table_data.hpp"

namespace gvi::detail {

/// Adds up a table's columns, chunk by chunk, to tell whether its last row holds their sums.
class ColumnSums {
 public:
  /// Adds the first `rows` rows of a chunk.
  void add(const TableData& table, size_t rows);
  /// Whether the chunk's last row matches the sums more closely than a row of data could by chance.
  [[nodiscard]] bool match_last_row(const TableData& table) const;

 private:
  struct Sum {
    double values = 0;
    double squares = 0;
    double largest = 0;
    size_t count = 0;
  };
  std::vector<Sum> sums_;
};

}  // namespace gvi::detail
