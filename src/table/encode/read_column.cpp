#include "table/encode/column.hpp"

namespace gvi::detail {
namespace {

/// A currency sign may come and go. A percent sign may not, since 12% could be 12 or 0.12.
bool units_agree(std::string_view written, std::string_view learned) {
  if (written == learned) return true;
  return written.empty() ? learned != "%" : learned.empty() && is_currency(written);
}

double read_number(const ColumnView& column, size_t row, const std::string& unit) {
  const Decimal decimal = column.table.decimal;
  const std::string_view text = column.text(row);
  const auto parsed = column.cell(row).is_number() ? Number{.value = column.cell(row).number()}
                                                   : parse_number(text, decimal);
  if (parsed && units_agree(parsed->unit, unit)) return parsed->value;
  const double scaled = parsed ? parsed->value * amount_factor(parsed->unit) : 0;
  if (unit == scaled_unit && std::isnormal(scaled)) return scaled;
  if (parsed && (parsed->unit == "%" || !unit.empty())) {
    column.refuse_cell(row, "cannot be compared with this column's numbers, which are ",
                       unit.empty() ? "plain" : "written with " + in_quotes(unit));
  }
  if (depends_on_decimal(text) && decimal == Decimal::unknown)
    column.refuse_cell(row, two_decimals);
  if (parsed || decimal_shown_by(text) == Decimal::unknown)
    column.refuse_cell(row, "is not a number");
  column.refuse_cell(row, "is not a number with a decimal ",
                     decimal == Decimal::comma ? "comma" : "point",
                     "; --decimal sets the mark for the whole file");
}

double read_date(const ColumnView& column, size_t row, const ColumnCode& code, DateOrder order) {
  const std::string_view text = column.text(row);
  const bool is_open = order == DateOrder::unknown && order_shown_by(text).has_value();
  const auto seconds = parse_date(text, is_open ? code.date_order : order);
  if (seconds && code.has_zone == !has_zone(text)) {
    column.refuse_cell(
        row, has_zone(text) ? "has a" : "has no",
        " time zone, unlike this column's other dates; give a zone with all or with none");
  }
  if (seconds && !(is_open && column.table.may_settle_later)) return *seconds;
  if (!is_date(text)) column.refuse_cell(row, "is not a date");
  if (is_open)
    column.refuse_cell(row, "could have the day or the month first; give --dates dmy, mdy or ymd");
  column.refuse_cell(row, "is not a date with the ", first_parts[static_cast<size_t>(order)],
                     " first; --dates sets the order for the whole file");
}

double read_boolean(const ColumnView& column, size_t row, const std::string& letters) {
  const std::string text = spelling_key(column, row);
  if (text == "0" || text == "1") return text[0] - '0';
  const bool is_other_letter =
      text.size() == 1 && !letters.empty() && letters.find(text) == std::string::npos;
  if (const auto flag = parse_boolean(text); flag && !is_other_letter) return *flag ? 1 : 0;
  column.refuse_cell(row, "is neither true nor false");
}

}  // namespace

CategoryIndex::CategoryIndex(const std::vector<Category>& categories) {
  for (size_t k = 0; k < categories.size(); ++k) {
    if (!categories[k].is_pool) labels.emplace(categories[k].label, k);
    if (!categories[k].key.empty()) keys.emplace(categories[k].key, k);
  }
}

std::vector<double> read_column(const ColumnView& column, const ColumnCode& code) {
  using Kind = ColumnCode::Kind;
  const auto index = code.index ? code.index : std::make_shared<CategoryIndex>(code.categories);
  const auto& [labels, keys] = *index;
  // No cell can show that the year is first, so a model's order stands unless another is given.
  const bool keeps_order = code.kind != Kind::date ||
                           (code.date_order == DateOrder::ymd && !column.table.dates_are_given);
  const auto order = keeps_order ? code.date_order : column.table.date_order(column.index);
  const auto read = [&](size_t row) -> double {
    if (column.cell(row).is_missing()) return NAN;
    if (code.kind == Kind::category) {
      const std::string text = column.written(row);
      if (const auto found = labels.find(text); found != labels.end()) return found->second;
      const auto found = is_missing(text) ? keys.end() : keys.find(spelling_key(column, row));
      if (found != keys.end()) return found->second;
    }
    if (column.cell(row).is_text() && looks_absent(column.text(row))) return NAN;
    if (code.kind == Kind::category) return unseen;
    if (code.kind == Kind::number) return read_number(column, row, code.unit);
    if (code.kind == Kind::date) return read_date(column, row, code, order);
    if (code.kind == Kind::boolean) return read_boolean(column, row, code.unit);
    if (const auto seconds = parse_time(column.text(row))) return *seconds;
    column.refuse_cell(row, "is not a time of day");
  };
  const bool is_plain = code.kind == Kind::number && units_agree("", code.unit);
  std::vector<double> values(column.rows.size());
  std::ranges::transform(column.rows, values.begin(), [&](size_t row) {
    return is_plain && column.cell(row).is_number() ? column.cell(row).number() : read(row);
  });
  return values;
}

}  // namespace gvi::detail
