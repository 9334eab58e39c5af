#include "table/encode/column_profile.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "table/encode/column_reader.hpp"

namespace gvi::detail {
namespace {

/// How many cells of a column could be of each kind.
struct KindCensus {
  size_t cells = 0;
  size_t numbers = 0;  ///< Under either decimal mark, and with a sign such as % or none.
  size_t dates = 0;
  size_t zoned_dates = 0;
  size_t times = 0;
  size_t with_unit = 0;
  bool has_measure = false;  ///< A number with a unit has a fraction, so it is not a code.
  std::map<std::string_view, size_t> units;
  size_t booleans = 0;
  std::set<std::string> truths;  ///< The booleans, folded.

  void add(std::string_view text) {
    if (looks_absent(text)) return;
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
      if (has_zone(text)) ++zoned_dates;
    } else if (parse_time(text)) {
      ++times;
    } else if (parse_boolean(text).has_value()) {
      ++booleans;
      truths.insert(fold(text));
    }
  }

  /// "t/f" or "y/n" if the booleans are that pair of letters, perhaps with their words, and "" if
  /// they are words. Nothing if they are other letters, such as T, F and N.
  [[nodiscard]] std::optional<std::string> boolean_letters() const {
    std::set<char> initials;
    for (const std::string& truth : truths) initials.insert(truth[0]);
    if (std::ranges::all_of(truths, [](const std::string& truth) { return truth.size() > 1; }))
      return "";
    if (initials == std::set{'t', 'f'}) return "t/f";
    return initials == std::set{'y', 'n'} ? std::optional("y/n") : std::nullopt;
  }

  /// The unit that the column's numbers are in, and in how many cells it is a word. A word counts
  /// only if nearly every cell has it: "12 kg" is a number, but "12B" among seats is not.
  [[nodiscard]] std::pair<std::string_view, size_t> usual_unit() const {
    const auto usual =
        std::ranges::max_element(units, {}, [](const auto& entry) { return entry.second; });
    if (usual == units.end()) return {};
    const auto is_factor = [](const auto& entry) {
      return entry.first.size() == 1 && entry.first.find_first_of("kKMB") == 0;
    };
    if (units.contains("M") && units.size() > 1 && std::ranges::all_of(units, is_factor) &&
        (has_measure || !units.contains("B")))
      return {scaled_unit, with_unit};
    const auto& [unit, count] = *usual;
    if (is_currency(unit) || (unit == "%" && 2 * count > numbers)) return {unit, 0};
    const size_t measures = has_measure ? with_unit : count;
    if (unit != "%" && measures > 1 && 10 * measures >= 9 * cells) return {unit, measures};
    return {};
  }
};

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
    code.has_zone = 2 * census.zoned_dates > census.dates;
  } else if (2 * census.times >= census.cells && census.times > 0) {
    code.kind = Kind::time;
  } else if (2 * (census.numbers + numbers_with_word) >= census.cells) {
    code.unit = unit;
  } else {
    const auto letters = census.booleans == census.cells ? census.boolean_letters() : std::nullopt;
    code.kind = letters ? Kind::boolean : Kind::category;
    code.unit = letters.value_or("");
  }
  return code;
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
