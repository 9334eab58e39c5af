// A table from columns in memory, with the cells that a file of them would have.

#include <array>
#include <map>

#include "table/read/limits.hpp"
#include "table/read/table_data.hpp"

namespace gvi {
namespace detail {
namespace {

/// Names and categories must be able to go into a model file, whose description is JSON.
bool is_text(std::string_view text) {
  while (!text.empty()) {
    if (take_character(text) <= 0) return false;
  }
  return true;
}

constexpr std::array label_type_names{"text", "integer", "real", "boolean"};
constexpr const char* not_text = "is not UTF-8 text, or holds a zero byte";

void append(double value, size_t row, size_t column, TableData& table) {
  if (std::isinf(value)) refuse_at(table.where(row, column), "is infinite");
  table.columns[column].push_back(std::isnan(value) ? Cell::missing() : Cell::of_number(value));
}

void append(const std::string& text, size_t row, size_t column, TableData& table) {
  if (!is_text(text)) refuse_at(table.where(row, column), not_text);
  if (!table.label_types[column].empty()) return table.append_text(text, column);
  if (!table.append_number(trim(text), column)) table.append_text(trim(text), column);
}

void append(const std::optional<std::string>& label, size_t row, size_t column, TableData& table) {
  label ? append(*label, row, column, table) : table.columns[column].push_back(Cell::missing());
}

}  // namespace
}  // namespace detail

Table Table::from_columns(const std::vector<Column>& columns, const ReadOptions& options) {
  using namespace detail;
  TableData table;
  table.source = columns_source;
  if (columns.empty() || columns.size() > max_columns) {
    refuse_at(table.source, "has ", counted(columns.size(), "column"), ", but must have from 1 to ",
              max_columns);
  }
  for (const Column& column : columns) {
    table.names.emplace_back(trim(column.name));
    if (!is_text(column.name))
      refuse_at("the name of column " + std::to_string(table.names.size()), not_text);
  }
  table.has_header = !std::ranges::all_of(table.names, &std::string::empty);
  table.set_columns(table.names, options);
  std::map<Decimal, size_t> shown;
  for (const Column& column : columns) {
    if (const auto* texts = std::get_if<std::vector<std::string>>(&column.cells))
      for (const std::string& text : *texts) ++shown[decimal_shown_by(trim(text))];
  }
  if (options.decimal.empty()) table.assume_decimal(shown[Decimal::point], shown[Decimal::comma]);

  table.lines.resize(std::visit([](const auto& cells) { return cells.size(); }, columns[0].cells));
  if (table.lines.empty()) refuse_at(table.source, "has no rows");
  std::iota(table.lines.begin(), table.lines.end(), 1);
  for (size_t column = 0; column < columns.size(); ++column) {
    if (std::holds_alternative<Column::Labels>(columns[column].cells))
      table.label_types[column] = label_type_names.at(static_cast<size_t>(columns[column].type));
    if (!columns[column].order.empty())
      table.label_orders[column] = {columns[column].order, columns[column].is_ranked};
    const auto read = [&](const auto& cells) {
      if (cells.size() != table.rows()) {
        refuse_at(table.where(column), "has " + counted(cells.size(), "row") +
                                           ", but the first has " + std::to_string(table.rows()));
      }
      table.columns[column].reserve(cells.size());
      for (size_t row = 0; row < cells.size(); ++row) append(cells[row], row, column, table);
    };
    std::visit(read, columns[column].cells);
  }
  table.clear_missing();
  return Table(std::move(table));
}

}  // namespace gvi
