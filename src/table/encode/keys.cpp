#include "table/encode/column.hpp"

namespace gvi::detail {
namespace {

std::vector<double> every_value(const TableData& table, const std::string& name,
                                const std::string& option) {
  using Kind = ColumnCode::Kind;
  const std::vector<size_t> rows = table.every_row();
  const ColumnView column{table, NameIndex(table.source, table.names).choose(name, option), rows};
  ColumnCode code = infer_kind(column);
  if (option == "--group") {
    const Matching matching = column.label_type().empty() ? Matching::spellings : Matching::exact;
    code.kind = Kind::category;
    code.categories = count_categories(column, matching, listener({}));
  } else if (code.kind == Kind::category || (option == "--weight" && code.kind != Kind::number)) {
    column.refuse("does not hold numbers", option == "--time" ? ", dates or times" : "", ", but ",
                  option, " needs them");
  }
  std::vector<double> values = read_column(column, code);
  for (const size_t row : rows) {
    if (std::isnan(values[row]))
      refuse_at(table.where(row, column.index), "is missing, but ", option, " needs it");
    if (option == "--weight" && values[row] < 0)
      refuse_at(table.where(row, column.index), "is negative, but is a --weight");
  }
  return values;
}

}  // namespace

std::vector<double> group_keys(const Table& table, const std::string& column) {
  std::vector<double> keys = every_value(data_of(table), column, "--group");
  std::unordered_map<double, double> numbers;  // in order of appearance
  for (double& key : keys) key = numbers.try_emplace(key, numbers.size()).first->second;
  return keys;
}

std::vector<double> time_keys(const Table& table, const std::string& column) {
  return every_value(data_of(table), column, "--time");
}

std::vector<double> row_weights(const Table& table, const std::string& column) {
  return every_value(data_of(table), column, "--weight");
}

}  // namespace gvi::detail
