#include "table/encode/keys.hpp"

#include <cmath>
#include <numeric>

#include "table/encode/column_profile.hpp"
#include "table/encode/column_reader.hpp"

namespace gvi::detail {
namespace {

std::vector<double> every_value(const TableData& table, const std::string& name,
                                const std::string& option) {
  using Kind = ColumnCode::Kind;
  const size_t column = NameIndex(table.source, table.names).choose(name, option);
  std::vector<size_t> rows(table.rows());
  std::iota(rows.begin(), rows.end(), size_t{0});
  ColumnCode code = infer_kind(table, column, rows);
  if (option == "--group") {
    const Matching matching =
        table.label_types[column].empty() ? Matching::spellings : Matching::exact;
    code.kind = Kind::category;
    code.categories = count_levels(table, column, rows, matching).categories;
  } else if (code.kind == Kind::category || (option == "--weight" && code.kind != Kind::number)) {
    refuse_at(table.where(column), "does not hold what " + option + " needs, which is numbers" +
                                       (option == "--time" ? ", dates or times" : ""));
  }
  ColumnReader reader(table, column, code);
  std::vector<double> values;
  for (const size_t row : rows) {
    if (std::isnan(values.emplace_back(reader.value(row))))
      refuse_at(table.where(row, column), "is missing, but " + option + " needs it");
    if (option == "--weight" && values.back() < 0)
      refuse_at(table.where(row, column), "is negative, but is a --weight");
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
