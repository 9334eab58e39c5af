#pragma once

#include <span>

#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

/// Which cells of a column are one category.
namespace gvi::detail {

/// The rows of a table that an encoding is learned from.
using RowList = std::span<const size_t>;

/// What the spellings of one value have in common: its value if it is a number, or else its folded
/// text. Cells with one key may still be distinct categories, as "AA" and "Aa" are.
std::string spelling_key(const TableData& table, size_t row, size_t column);

enum class Matching : uint8_t {
  exact,      ///< Each text is a category. Among words, so is "NA".
  spellings,  ///< "Red" is "red", and 1 is 1.0. "AA" is not "Aa", nor is 1.1 1.10.
  keys,       ///< Each key is a category.
};

struct Levels {
  std::vector<Category> categories;  ///< Sorted, by value if all are numbers. A share counts rows.
  size_t cells = 0;                  ///< The cells counted, none of them missing.
  std::vector<std::string> merged;   ///< Two spellings of one category, if there were any.
  std::vector<std::string> kept_apart;  ///< Two categories with one key, if there were any.
};

Levels count_levels(const TableData& table, size_t column, RowList rows, Matching matching);

/// How many different cells there are, as written, and how many in all. It is quick.
std::pair<size_t, size_t> count_distinct(const TableData& table, size_t column, RowList rows);

}  // namespace gvi::detail
