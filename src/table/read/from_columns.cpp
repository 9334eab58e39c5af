// A table from columns in memory, with the cells that a file of them would have.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gvi/data/table.hpp"
#include "table/read/limits.hpp"
#include "table/read/read_options.hpp"
#include "table/read/table_data.hpp"

namespace gvi {
namespace detail {
namespace {

/// As in a comma-separated file, it is a point unless more cells show a comma.
void settle_decimal(const std::vector<Column>& columns, TableData& table) {
  std::map<Decimal, size_t> shown;
  for (const Column& column : columns) {
    if (const auto* texts = std::get_if<std::vector<std::string>>(&column.cells)) {
      for (const std::string& text : *texts) ++shown[decimal_shown_by(trim(text))];
    }
  }
  table.decimal = shown[Decimal::comma] > shown[Decimal::point] ? Decimal::comma : Decimal::point;
  table.decimal_is_assumed = shown[Decimal::comma] + shown[Decimal::point] == 0;
}

/// Names and categories must be able to go into a model file, whose description is JSON.
bool is_text(std::string_view text) {
  while (!text.empty()) {
    if (take_character(text) <= 0) return false;
  }
  return true;
}

constexpr const char* not_text = "is not UTF-8 text, or holds a zero byte";

Cell cell_of(double value, size_t row, size_t column, const TableData& table) {
  if (std::isinf(value)) refuse_at(table.where(row, column), "is infinite");
  return std::isnan(value) ? Cell::missing() : Cell::of_number(value);
}

Cell cell_of(const std::string& written, size_t row, size_t column, TableData& table) {
  const std::string_view text = trim(written);
  if (const auto number = table.plain_cell(text, column)) return *number;
  if (!is_text(text)) refuse_at(table.where(row, column), not_text);
  if (is_missing(text)) return Cell::missing();
  return table.text_cell(text, column);
}

}  // namespace
}  // namespace detail

Table Table::from_columns(const std::vector<Column>& columns, const ReadOptions& options) {
  using namespace detail;
  TableData table;
  table.source = columns_source;
  if (columns.empty() || columns.size() > max_columns) {
    refuse_at(table.source, "has " + counted(columns.size(), "column") +
                                ", but must have from 1 to " + std::to_string(max_columns));
  }
  for (const Column& column : columns) {
    table.names.emplace_back(trim(column.name));
    if (!is_text(column.name))
      refuse_at("the name of column " + std::to_string(table.names.size()), not_text);
  }
  table.has_header = !std::ranges::all_of(table.names, &std::string::empty);
  table.names = distinct_names(std::move(table.names));
  table.decimal = decimal_option(options.decimal);
  if (table.decimal == Decimal::unknown) settle_decimal(columns, table);
  table.date_orders.assign(columns.size(), dates_option(options.dates));
  table.padded_fractions.resize(columns.size());

  table.lines.resize(std::visit([](const auto& cells) { return cells.size(); }, columns[0].cells));
  if (table.lines.empty()) refuse_at(table.source, "has no rows");
  std::iota(table.lines.begin(), table.lines.end(), 1);
  table.columns.resize(columns.size());
  for (size_t column = 0; column < columns.size(); ++column) {
    const auto read = [&](const auto& cells) {
      if (cells.size() != table.rows()) {
        refuse_at(table.where(column), "has " + counted(cells.size(), "row") +
                                           ", but the first has " + std::to_string(table.rows()));
      }
      table.columns[column].reserve(cells.size());
      for (size_t row = 0; row < cells.size(); ++row)
        table.columns[column].push_back(cell_of(cells[row], row, column, table));
    };
    std::visit(read, columns[column].cells);
  }
  return Table(std::move(table));
}

}  // namespace gvi
