#pragma once

#include <span>

#include "base/messages.hpp"
#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

/// What can be learned from one column of a table, and read out of it.
namespace gvi::detail {

struct ColumnView {
  const TableData& table;
  size_t index;
  std::span<const size_t> rows;  ///< Those that are looked at.

  [[nodiscard]] Cell cell(size_t row) const { return table.columns[index][row]; }
  /// Empty unless the cell is text.
  [[nodiscard]] std::string_view text(size_t row) const {
    return cell(row).is_text() ? table.text(cell(row)) : "";
  }
  [[nodiscard]] std::string written(size_t row) const { return table.written(row, index); }
  [[nodiscard]] const std::string& label_type() const { return table.label_types[index]; }

  [[noreturn]] void refuse(const auto&... what) const { refuse_at(table.where(index), what...); }
  [[noreturn]] void refuse_cell(size_t row, const auto&... what) const {
    refuse_at(table.where(row, index), in_quotes(written(row)), ' ', what...);
  }
  [[nodiscard]] Message note(const char* code, const auto&... what) const {
    return about(table.names[index], info(code, table.where(index), ": ", what...));
  }
};

/// A column's name, position and kind, with the unit of its numbers or the order of its dates.
///
/// A column is of numbers, dates or times if at least half of its cells are, so that a stray word
/// is an error and does not turn it into categories.
ColumnCode infer_kind(const ColumnView& column);

/// The index of a category that a code does not list.
inline constexpr double unseen = -1;

inline constexpr auto is_nan = [](double value) { return std::isnan(value); };

/// For each row, its value or the index of its category, and NaN if it is missing. Throws at a cell
/// that is not of the code's kind.
std::vector<double> read_column(const ColumnView& column, const ColumnCode& code);

/// What the spellings of one value have in common: its value if it is a number or date, or else its
/// folded text. Cells with one key may still be distinct categories, as "AA" and "Aa" are.
std::string spelling_key(const ColumnView& column, size_t row);

enum class Matching : uint8_t {
  exact,      ///< Each text is a category. Among words, so is "NA".
  spellings,  ///< "Red" is "red", and 1 is 1.0. "AA" is not "Aa", nor is 1.1 1.10.
  keys,       ///< Every spelling is merged, as formats 1 and 2 did.
};

/// Sorted, by value if all are numbers. Each share is a number of rows.
std::vector<Category> count_categories(const ColumnView& column, Matching matching,
                                       const OnMessage& tell);

}  // namespace gvi::detail
