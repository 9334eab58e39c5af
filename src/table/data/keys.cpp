#include "table/data/keys.hpp"

#include <cmath>
#include <numeric>

#include "table/data/column_profile.hpp"
#include "table/data/column_reader.hpp"

namespace gvi::detail {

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
  std::vector<size_t> rows(data.rows());
  std::iota(rows.begin(), rows.end(), size_t{0});
  const ColumnCode code = infer_kind(data, at, rows);
  if (code.kind == ColumnCode::Kind::category)
    refuse_at(data.where(at), "holds text, but --time needs numbers, dates or times");
  ColumnReader reader(data, at, code);
  std::vector<double> keys;
  for (const size_t row : rows) {
    if (std::isnan(keys.emplace_back(reader.value(row))))
      refuse_at(data.where(row, at), "is missing, but --time needs it");
  }
  return keys;
}

}  // namespace gvi::detail
