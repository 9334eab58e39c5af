#include "table/encode/keys.hpp"

#include <cmath>
#include <numeric>

#include "table/encode/column_profile.hpp"
#include "table/encode/column_reader.hpp"

namespace gvi::detail {
namespace {

ColumnCode kind_of_whole(const TableData& data, size_t column) {
  std::vector<size_t> rows(data.rows());
  std::iota(rows.begin(), rows.end(), size_t{0});
  return infer_kind(data, column, rows);
}

std::vector<double> every_value(const TableData& data, size_t column, const ColumnCode& code,
                                const std::string& option) {
  ColumnReader reader(data, column, code);
  std::vector<double> values;
  for (size_t row = 0; row < data.rows(); ++row) {
    if (std::isnan(values.emplace_back(reader.value(row))))
      refuse_at(data.where(row, column), "is missing, but " + option + " needs it");
  }
  return values;
}

}  // namespace

std::vector<double> Keys::groups(const Table& table, const std::string& column) {
  const TableData& data = *table.data_;
  const size_t at = NameIndex(data.source, data.names).choose(column, "--group");
  std::unordered_map<std::string, size_t> numbers;
  std::vector<double> keys;
  for (const Cell cell : data.columns[at]) {
    if (cell.is_missing())
      refuse_at(data.where(keys.size(), at), "is missing, but --group needs it");
    keys.push_back(static_cast<double>(
        numbers.try_emplace(category_key(data, cell), numbers.size()).first->second));
  }
  return keys;
}

std::vector<double> Keys::times(const Table& table, const std::string& column) {
  const TableData& data = *table.data_;
  const size_t at = NameIndex(data.source, data.names).choose(column, "--time");
  const ColumnCode code = kind_of_whole(data, at);
  if (code.kind == ColumnCode::Kind::category)
    refuse_at(data.where(at), "holds text, but --time needs numbers, dates or times");
  return every_value(data, at, code, "--time");
}

std::vector<double> Keys::weights(const Table& table, const std::string& column) {
  const TableData& data = *table.data_;
  const size_t at = NameIndex(data.source, data.names).choose(column, "--weight");
  const ColumnCode code = kind_of_whole(data, at);
  if (code.kind != ColumnCode::Kind::number)
    refuse_at(data.where(at), "does not hold numbers, but --weight needs them");
  std::vector<double> weights = every_value(data, at, code, "--weight");
  for (size_t row = 0; row < weights.size(); ++row) {
    if (weights[row] < 0) refuse_at(data.where(row, at), "is negative, but is a --weight");
  }
  return weights;
}

}  // namespace gvi::detail
