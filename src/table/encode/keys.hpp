#pragma once

#include <string>
#include <vector>

#include "gvi/data/table.hpp"

namespace gvi::detail {

/// Reads a column that says how rows belong together, or how much they count. A missing cell is
/// refused.
struct Keys {
  /// A number for each row, equal where the cells are.
  static std::vector<double> groups(const Table& table, const std::string& column);
  /// Each row's number, date or time of day.
  static std::vector<double> times(const Table& table, const std::string& column);
  /// Each row's number, which must not be negative.
  static std::vector<double> weights(const Table& table, const std::string& column);
};

}  // namespace gvi::detail
