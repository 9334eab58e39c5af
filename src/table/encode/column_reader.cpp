#include "table/encode/column_reader.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

namespace gvi::detail {
namespace {

std::string shortest_text(double value) {
  std::array<char, 32> text{};
  char* end = text.data() + text.size();
  const bool is_whole = std::abs(value) < 1e15 && value == std::floor(value);
  end = is_whole ? std::to_chars(text.data(), end, static_cast<int64_t>(value)).ptr
                 : std::to_chars(text.data(), end, value).ptr;
  return {text.data(), end};
}

/// A currency sign may come and go. A percent sign may not, since 12% could be 12 or 0.12.
bool units_agree(std::string_view written, std::string_view learned) {
  if (written == learned) return true;
  if (written.empty()) return learned != "%";
  return learned.empty() && is_currency(written);
}

}  // namespace

std::string cell_text(const TableData& table, Cell cell) {
  if (cell.is_missing()) return {};
  return cell.is_number() ? shortest_text(cell.number()) : std::string(table.text(cell));
}

std::string category_key(const TableData& table, Cell cell) {
  if (!cell.is_text()) return cell_text(table, cell);
  const auto number = parse_number(table.text(cell), table.decimal);
  const bool is_exact = number && number->unit.empty() && std::abs(number->value) < 1e15;
  return is_exact ? shortest_text(number->value) : fold(table.text(cell));
}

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
    labels_.emplace(code.categories[index].label, index);
    keys_.emplace(code.categories[index].key, index);
  }
}

double ColumnReader::convert(Cell cell, size_t row) {
  using Kind = ColumnCode::Kind;
  constexpr double absent = std::numeric_limits<double>::quiet_NaN();
  if (cell.is_missing()) return absent;
  if (code_.kind == Kind::category) {
    if (const auto entry = labels_.find(cell_text(table_, cell)); entry != labels_.end())
      return entry->second;
    if (const auto entry = keys_.find(category_key(table_, cell)); entry != keys_.end())
      return entry->second;
  }
  if (cell.is_text() && is_placeholder(table_.text(cell))) return absent;
  if (code_.kind == Kind::category) return unseen;
  if (code_.kind == Kind::number) return number(cell, row);

  const std::string text = cell_text(table_, cell);
  if (code_.kind == Kind::date) return date(text, row);
  if (code_.kind == Kind::time) {
    if (const auto seconds = parse_time(text)) return *seconds;
    refuse_cell(row, "is not a time of day");
  }
  if (const auto flag = parse_boolean(text)) return *flag ? 1 : 0;
  if (text == "0" || text == "1") return text == "1" ? 1 : 0;
  refuse_cell(row, "is neither true nor false");
}

double ColumnReader::number(Cell cell, size_t row) const {
  const auto parsed = cell.is_number() ? Number{.value = cell.number()}
                                       : parse_number(table_.text(cell), table_.decimal);
  if (parsed && units_agree(parsed->unit, code_.unit)) return parsed->value;
  if (parsed && (parsed->unit == "%" || !code_.unit.empty())) {
    const std::string usual =
        code_.unit.empty() ? "plain" : "written with " + in_quotes(code_.unit);
    refuse_cell(row, "cannot be compared with this column's numbers, which are " + usual);
  }
  const std::string text = cell_text(table_, cell);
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
  if (seconds && !(is_open && table_.may_settle_later)) return *seconds;
  if (is_open)
    refuse_cell(row, "could have the day or the month first; give --dates dmy or --dates mdy");
  if (!is_date(text)) refuse_cell(row, "is not a date");
  refuse_cell(row, std::string("is not a date with the ") +
                       (date_order_ == DateOrder::dmy ? "day" : "month") +
                       " first; --dates sets the order for the whole file");
}

void ColumnReader::refuse_cell(size_t row, const std::string& complaint) const {
  refuse_at(table_.where(row, column_),
            in_quotes(cell_text(table_, table_.columns[column_][row])) + ' ' + complaint);
}

}  // namespace gvi::detail
