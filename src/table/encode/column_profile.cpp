#include "table/encode/column_profile.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "table/encode/column_reader.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

/// How many cells of a column could be of each kind.
struct KindCensus {
  size_t cells = 0;
  size_t numbers = 0;  ///< Under either decimal mark, and with a sign such as % or none.
  size_t booleans = 0;
  size_t dates = 0;
  size_t times = 0;
  size_t with_unit = 0;
  bool has_measure = false;  ///< A number with a unit has a fraction, so it is not a code.
  std::map<std::string_view, size_t> units;

  void add(std::string_view text) {
    if (is_placeholder(text)) return;
    ++cells;
    auto number = parse_number(text, Decimal::point);
    if (!number) number = parse_number(text, Decimal::comma);
    if (number) {
      if (!number->unit.empty()) {
        ++units[number->unit];
        ++with_unit;
        has_measure = has_measure || number->value != std::floor(number->value);
      }
      if (number->unit.empty() || number->unit == "%" || is_currency(number->unit)) ++numbers;
    } else if (is_date(text)) {
      ++dates;
    } else if (parse_time(text)) {
      ++times;
    } else if (parse_boolean(text).has_value()) {
      ++booleans;
    }
  }

  /// The unit that the column's numbers are in, and in how many cells it is a word. A word counts
  /// only if nearly every cell has it: "12 kg" is a number, but "12B" among seats is not.
  [[nodiscard]] std::pair<std::string_view, size_t> usual_unit() const {
    const auto usual =
        std::ranges::max_element(units, {}, [](const auto& entry) { return entry.second; });
    if (usual == units.end()) return {};
    const auto& [unit, count] = *usual;
    if (is_currency(unit) || (unit == "%" && 2 * count > numbers)) return {unit, 0};
    const size_t measures = has_measure ? with_unit : count;
    if (unit != "%" && measures > 1 && 10 * measures >= 9 * cells) return {unit, measures};
    return {};
  }
};

bool is_zero_padded(std::string_view text) {
  return text.size() > 1 && text[0] == '0' && std::ranges::all_of(text, is_digit);
}

/// Two ways in which the column writes one fraction, if it has any.
std::vector<std::string> two_spellings(const TableData& table, size_t column) {
  const auto& padded = table.padded_fractions[column];
  if (padded.size() > max_padded_fractions) return {};
  std::map<double, size_t> counts;
  for (const Cell cell : table.columns[column]) {
    if (cell.is_number() && padded.contains(cell.number())) ++counts[cell.number()];
  }
  for (const auto& [value, spelling] : padded) {
    if (counts[value] <= spelling.count) continue;
    return {spelling.rival.empty() ? cell_text(table, Cell::of_number(value)) : spelling.rival,
            spelling.text};
  }
  return {};
}

void sort_categories(std::vector<Category>& categories) {
  const auto value = [](const Category& category) {
    return parse_plain_number(category.key, Decimal::point);
  };
  if (std::ranges::all_of(categories, [&](const Category& c) { return value(c).has_value(); })) {
    std::ranges::sort(categories, std::less(), value);
  } else {
    std::ranges::sort(categories, {}, &Category::key);
  }
}

}  // namespace

ColumnCode infer_kind(const TableData& table, size_t column, RowList rows) {
  using Kind = ColumnCode::Kind;
  KindCensus census;
  for (const size_t row : rows) {
    const Cell cell = table.columns[column][row];
    if (cell.is_number()) {
      ++census.cells;
      ++census.numbers;
    } else if (cell.is_text()) {
      census.add(table.text(cell));
    }
  }

  ColumnCode code{.name = table.names[column], .position = column};
  const auto [unit, numbers_with_word] = census.usual_unit();
  if (2 * census.dates >= census.cells && census.dates > 0) {
    code.kind = Kind::date;
    code.date_order = date_order_of(table, column);
  } else if (2 * census.times >= census.cells && census.times > 0) {
    code.kind = Kind::time;
  } else if (2 * (census.numbers + numbers_with_word) >= census.cells) {
    code.unit = unit;
  } else {
    code.kind = census.booleans == census.cells ? Kind::boolean : Kind::category;
  }
  return code;
}

CategoryCensus count_categories(const TableData& table, size_t column, RowList rows) {
  CategoryCensus census;
  std::unordered_map<std::string, size_t> indices;
  std::unordered_set<size_t> unlisted;  // hashes of the keys past the limit
  for (const size_t row : rows) {
    const Cell cell = table.columns[column][row];
    if (cell.is_missing()) continue;
    ++census.cells;
    std::string key = category_key(table, cell);
    if (indices.size() > max_categories && !indices.contains(key)) {
      unlisted.insert(std::hash<std::string>()(key));
      continue;
    }
    const auto [entry, is_new] = indices.try_emplace(std::move(key), indices.size());
    if (is_new) census.categories.push_back({.key = entry->first, .label = cell_text(table, cell)});
    Category& category = census.categories[entry->second];
    category.share += 1;
    if (!census.merged_numbers.empty() || (cell.is_number() && category.label == category.key))
      continue;
    if (const std::string text = cell_text(table, cell); text != category.label) {
      const bool is_padded = is_zero_padded(text) || is_zero_padded(category.label);
      if (is_padded) census.merged_numbers = {category.label, text};
      if (census.merged.empty()) census.merged = {category.label, text};
    }
  }
  census.distinct = indices.size() + unlisted.size();
  if (census.merged_numbers.empty()) census.merged_numbers = two_spellings(table, column);
  for (Category& category : census.categories) category.share /= static_cast<double>(census.cells);
  sort_categories(census.categories);
  return census;
}

bool is_identifier_name(const std::string& name) {
  const std::string folded = fold(name);
  for (const char* whole : {"id", "index", "idx", "key", "no", "no.", "nr", "#", "row", "rowid",
                            "rownames", "rownumber", "row number", "uuid", "unnamed: 0"}) {
    if (folded == whole) return true;
  }
  for (const char* ending : {"_id", " id", "-id", ".id"}) {
    if (folded.ends_with(ending)) return true;
  }
  if (folded.starts_with("id_") || folded.starts_with("id ")) return true;
  if (name.size() < 3 || !(name.ends_with("Id") || name.ends_with("ID"))) return false;
  const char before = name[name.size() - 3];
  return before >= 'a' && before <= 'z';
}

}  // namespace gvi::detail
