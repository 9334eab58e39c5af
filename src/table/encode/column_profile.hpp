#pragma once

#include <span>
#include <vector>

#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {

/// The rows of a table that an encoding is learned from.
using RowList = std::span<const size_t>;

/// A column's name, position and kind, with the unit of its numbers or the order of its dates.
///
/// A column is of numbers, dates or times if at least half of its cells are, so that a stray word
/// is an error and does not turn it into categories.
ColumnCode infer_kind(const TableData& table, size_t column, RowList rows);

struct CategoryCensus {
  /// Sorted, by value if all are numbers. The list stops once there are too many.
  std::vector<Category> categories;
  size_t distinct = 0;  ///< The categories, listed or not.
  size_t cells = 0;     ///< The cells counted, none of them missing.
  /// Two spellings that were taken for one category, if there were any.
  std::vector<std::string> merged;
  /// The same for two that are equal only as numbers, as 1.1 and 1.10 are, or 1 and 01.
  std::vector<std::string> merged_numbers;
};

CategoryCensus count_categories(const TableData& table, size_t column, RowList rows);

/// Whether a name is one that people give to a key, such as "id", "user_id" or "PassengerId".
bool is_identifier_name(const std::string& name);

}  // namespace gvi::detail
