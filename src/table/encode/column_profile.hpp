#pragma once

#include "table/encode/levels.hpp"

namespace gvi::detail {

/// A column's name, position and kind, with the unit of its numbers or the order of its dates.
///
/// A column is of numbers, dates or times if at least half of its cells are, so that a stray word
/// is an error and does not turn it into categories.
ColumnCode infer_kind(const TableData& table, size_t column, RowList rows);

/// Whether a name is one that people give to a key, such as "id", "user_id" or "PassengerId".
bool is_identifier_name(const std::string& name);

}  // namespace gvi::detail
