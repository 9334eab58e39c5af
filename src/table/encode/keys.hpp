#pragma once

#include <string>
#include <vector>

#include "gvi/data/table.hpp"

/// Reads a column that says how rows belong together, or how much they count. A missing cell is
/// refused.
namespace gvi::detail {

/// A number for each row, equal where the cells are one category.
std::vector<double> group_keys(const Table& table, const std::string& column);
/// Each row's number, date or time of day.
std::vector<double> time_keys(const Table& table, const std::string& column);
/// Each row's number, which must not be negative.
std::vector<double> row_weights(const Table& table, const std::string& column);

}  // namespace gvi::detail
