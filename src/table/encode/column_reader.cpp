#include "table/encode/column_reader.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "table/encode/levels.hpp"

namespace gvi::detail {
namespace {

/// A currency sign may come and go. A percent sign may not, since 12% could be 12 or 0.12.
bool units_agree(std::string_view written, std::string_view learned) {
  if (written == learned) return true;
  if (written.empty()) return learned != "%";
  return learned.empty() && is_currency(written);
}

}  // namespace

DateOrder date_order_of(const TableData& table, size_t column) {
  if (table.date_orders[column] != DateOrder::unknown || table.may_settle_later)
    return table.date_orders[column];
  const bool day_first = std::ranges::count(table.date_orders, DateOrder::dmy) > 0;
  const bool month_first = std::ranges::count(table.date_orders, DateOrder::mdy) > 0;
  if (day_first == month_first) return DateOrder::unknown;
  return day_first ? DateOrder::dmy : DateOrder::mdy;
}

ColumnReader::ColumnReader(const TableData& table, size_t column, const ColumnCode& code)
    : table_(table),
      column_(column),
      code_(code),
      takes_plain_numbers_(code.kind == ColumnCode::Kind::number && units_agree("", code.unit)) {
  if (code.kind == ColumnCode::Kind::date) date_order_ = date_order_of(table, column);
  for (size_t index = 0; index < code.categories.size(); ++index) {
    if (!code.categories[index].is_pool) labels_.emplace(code.categories[index].label, index);
    if (!code.categories[index].key.empty()) keys_.emplace(code.categories[index].key, index);
  }
}

double ColumnReader::convert(Cell cell, size_t row) {
  using Kind = ColumnCode::Kind;
  constexpr double absent = std::numeric_limits<double>::quiet_NaN();
  if (cell.is_missing()) return absent;
  if (code_.kind == Kind::category) {
    const std::string text = table_.written(row, column_);
    if (const auto entry = labels_.find(text); entry != labels_.end()) return entry->second;
    const auto entry =
        is_missing(text) ? keys_.end() : keys_.find(spelling_key(table_, row, column_));
    if (entry != keys_.end()) return entry->second;
  }
  if (cell.is_text() && looks_absent(table_.text(cell))) return absent;
  if (code_.kind == Kind::category) return unseen;
  if (code_.kind == Kind::number) return number(cell, row);

  const std::string text = table_.written(row, column_);
  if (code_.kind == Kind::date) return date(text, row);
  if (code_.kind == Kind::time) {
    if (const auto seconds = parse_time(text)) return *seconds;
    refuse_cell(row, "is not a time of day");
  }
  const bool is_other_letter =
      text.size() == 1 && !code_.unit.empty() && code_.unit.find(fold(text)) == std::string::npos;
  if (const auto flag = parse_boolean(text); flag && !is_other_letter) return *flag ? 1 : 0;
  if (text == "0" || text == "1") return text == "1" ? 1 : 0;
  refuse_cell(row, "is neither true nor false");
}

double ColumnReader::number(Cell cell, size_t row) const {
  const auto parsed = cell.is_number() ? Number{.value = cell.number()}
                                       : parse_number(table_.text(cell), table_.decimal);
  if (parsed && units_agree(parsed->unit, code_.unit)) return parsed->value;
  if (parsed && code_.unit == scaled_unit && amount_factor(parsed->unit) > 0 &&
      std::abs(parsed->value) < 1e290)
    return parsed->value * amount_factor(parsed->unit);
  if (parsed && (parsed->unit == "%" || !code_.unit.empty())) {
    const std::string usual =
        code_.unit.empty() ? "plain" : "written with " + in_quotes(code_.unit);
    refuse_cell(row, "cannot be compared with this column's numbers, which are " + usual);
  }
  const std::string text = table_.written(row, column_);
  if (depends_on_decimal(text) && table_.decimal == Decimal::unknown) {
    refuse_cell(row,
                "could have a decimal mark or a thousands separator; give --decimal point or "
                "--decimal comma");
  }
  if (!parsed && decimal_shown_by(text) != Decimal::unknown) {
    refuse_cell(row, std::string("is not a number with a decimal ") +
                         (table_.decimal == Decimal::comma ? "comma" : "point") +
                         "; --decimal sets the mark for the whole file");
  }
  refuse_cell(row, "is not a number");
}

double ColumnReader::date(const std::string& text, size_t row) {
  const bool is_open = date_order_ == DateOrder::unknown && order_shown_by(text).has_value();
  assumed_date_order_ = assumed_date_order_ || (is_open && code_.date_order != DateOrder::unknown);
  const auto seconds = parse_date(text, is_open ? code_.date_order : date_order_);
  if (seconds && code_.has_zone == !has_zone(text)) {
    refuse_cell(row, std::string(has_zone(text) ? "has a" : "has no") +
                         " time zone, unlike the other dates that this column has had; give a zone "
                         "with all of them or with none");
  }
  if (seconds && !(is_open && table_.may_settle_later)) return *seconds;
  if (is_open)
    refuse_cell(row, "could have the day or the month first; give --dates dmy or --dates mdy");
  if (!is_date(text)) refuse_cell(row, "is not a date");
  refuse_cell(row, std::string("is not a date with the ") +
                       (date_order_ == DateOrder::dmy ? "day" : "month") +
                       " first; --dates sets the order for the whole file");
}

void ColumnReader::refuse_cell(size_t row, const std::string& complaint) const {
  refuse_at(table_.where(row, column_), in_quotes(table_.written(row, column_)) + ' ' + complaint);
}

}  // namespace gvi::detail
