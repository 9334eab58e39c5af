#include <map>

#include "table/encode/column.hpp"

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
  std::set<char> initials;  ///< Of the booleans.
  bool has_letter = false;  ///< A boolean is one letter.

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
      initials.insert(fold(text)[0]);
      has_letter = has_letter || text.size() == 1;
    }
  }

  /// "t/f" or "y/n" if the booleans are that pair of letters, perhaps with their words, and "" if
  /// they are words. Nothing if they are other letters, such as T, F and N.
  [[nodiscard]] std::optional<std::string> boolean_letters() const {
    if (!has_letter) return "";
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

/// Whether dates such as 24-01-31 all read with the year first too, and then lie closer together.
bool may_start_with_year(const ColumnView& column, DateOrder order) {
  std::vector<double> as_shown;
  std::vector<double> year_first;
  for (const size_t row : column.rows) {
    const auto shown = parse_date(column.text(row), order);
    if (!shown) continue;
    as_shown.push_back(*shown);
    year_first.push_back(parse_date(column.text(row), DateOrder::ymd).value_or(NAN));
    if (std::isnan(year_first.back())) return false;
  }
  const auto span = [](const auto& times) {
    return std::ranges::max(times) - std::ranges::min(times);
  };
  return !as_shown.empty() && span(year_first) < span(as_shown);
}

}  // namespace

ColumnCode infer_kind(const ColumnView& column) {
  using Kind = ColumnCode::Kind;
  KindCensus census;
  for (const size_t row : column.rows) {
    if (column.cell(row).is_text()) census.add(column.text(row));
    census.numbers += column.cell(row).is_number() ? 1 : 0;
    census.cells += column.cell(row).is_number() ? 1 : 0;
  }
  ColumnCode code{.name = column.table.names[column.index], .position = column.index};
  const auto [unit, numbers_with_word] = census.usual_unit();
  if (2 * census.dates >= census.cells && census.dates > 0) {
    code.kind = Kind::date;
    code.date_order = column.table.date_order(column.index);
    if (!column.table.dates_are_given && may_start_with_year(column, code.date_order))
      column.refuse("its dates could have the year first; give --dates ymd, dmy or mdy");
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

}  // namespace gvi::detail
