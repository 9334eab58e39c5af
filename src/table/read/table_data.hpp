#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "gvi/data/table.hpp"
#include "gvi/message.hpp"
#include "table/cell/dates.hpp"
#include "table/cell/text.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {

/// A finite number, a piece of text or nothing, in eight bytes.
///
/// What is not a number is a NaN whose payload is 0, or 1 plus an offset into `TableData::texts`.
class Cell {
 public:
  static Cell of_number(double value) { return Cell(std::bit_cast<uint64_t>(value)); }
  static Cell of_text(size_t offset) { return Cell(nan_bits + 1 + offset); }
  static Cell missing() { return Cell(nan_bits); }

  [[nodiscard]] bool is_number() const { return (bits_ & nan_bits) != nan_bits; }
  [[nodiscard]] bool is_missing() const { return bits_ == nan_bits; }
  [[nodiscard]] bool is_text() const { return !is_number() && !is_missing(); }
  [[nodiscard]] double number() const { return std::bit_cast<double>(bits_); }
  [[nodiscard]] size_t text_offset() const { return bits_ - nan_bits - 1; }

 private:
  static constexpr uint64_t nan_bits = 0x7ff8000000000000U;
  explicit Cell(uint64_t bits) : bits_(bits) {}
  uint64_t bits_;
};

/// How a file writes numbers and dates. An option or the first cell that shows one settles it for
/// the whole file.
struct Conventions {
  Decimal decimal = Decimal::unknown;
  bool decimal_is_assumed = false;     ///< No option and no cell settled it, so it is a point.
  std::vector<DateOrder> date_orders;  ///< For each column.
  bool dates_are_given = false;        ///< An option settled their order.
  /// The columns with a date, and the file with a number, whose reading is not yet settled.
  std::set<size_t> open_dates;
  bool is_decimal_open = false;
  bool may_settle_later = false;  ///< In rows that were too far ahead to look at.

  /// The order of a column's dates: as it shows, or else as the other columns agree.
  [[nodiscard]] DateOrder date_order(size_t column) const {
    if (date_orders[column] != DateOrder::unknown || may_settle_later) return date_orders[column];
    const bool day_first = std::ranges::count(date_orders, DateOrder::dmy) > 0;
    if (day_first == (std::ranges::count(date_orders, DateOrder::mdy) > 0))
      return DateOrder::unknown;
    return day_first ? DateOrder::dmy : DateOrder::mdy;
  }

  /// Goes by how many cells show each mark.
  void assume_decimal(size_t points, size_t commas) {
    decimal = commas > points ? Decimal::comma : Decimal::point;
    decimal_is_assumed = points + commas == 0;
  }

  [[nodiscard]] bool is_open() const { return is_decimal_open || !open_dates.empty(); }

  void note(std::string_view cell, size_t column) {
    if (decimal == Decimal::unknown) {
      decimal = decimal_shown_by(cell);
      is_decimal_open =
          decimal == Decimal::unknown && (is_decimal_open || depends_on_decimal(cell));
    }
    if (date_orders[column] != DateOrder::unknown) return;
    const auto shown = order_shown_by(cell);
    if (shown == DateOrder::unknown) open_dates.insert(column);
    date_orders[column] = shown.value_or(DateOrder::unknown);
    if (date_orders[column] != DateOrder::unknown) open_dates.erase(column);
  }
};

/// What a `Table` holds. Plain numbers are parsed as they are read. Any other cell stays text until
/// the kind of its column is known.
struct TableData : Conventions {
  std::string source;
  std::vector<std::string> names;
  bool starts_with_index = false;  ///< The first name is blank, as above a data frame's index.
  bool has_header = false;
  bool split_at_spaces = false;
  std::vector<std::string> na;   ///< What the user declared missing. No cell holds these.
  std::vector<Message> remarks;  ///< What the reader assumed or left out.
  /// The line and first cell of the first few rows that were taken for comments or totals.
  std::vector<std::pair<int64_t, std::string>> left_out;
  /// For each column of exact labels in memory, their type. It is empty for any other column.
  std::vector<std::string> label_types;
  /// `Column::order` and `Column::is_ranked`, for the columns that have them.
  std::map<size_t, std::pair<std::vector<std::string>, bool>> label_orders;

  std::vector<int64_t> lines;
  std::vector<std::vector<Cell>> columns;
  /// For each column and row, the decimals of a short fraction that ends in 0. It ends early, or
  /// holds 0, for any other cell.
  std::vector<std::vector<uint8_t>> padded_decimals;
  std::string texts;  ///< The text cells, each followed by a zero byte.

  std::vector<std::string> kept_names;
  std::vector<std::string> kept;  ///< Row-major.

  [[nodiscard]] size_t rows() const { return lines.size(); }
  [[nodiscard]] std::vector<size_t> every_row() const {
    std::vector<size_t> all(rows());
    std::iota(all.begin(), all.end(), size_t{0});
    return all;
  }
  [[nodiscard]] std::string_view text(Cell cell) const { return &texts[cell.text_offset()]; }

  /// A cell as it was written, except that a plain number has a decimal point.
  [[nodiscard]] std::string written(size_t row, size_t column) const {
    const Cell cell = columns[column][row];
    if (!cell.is_number()) return std::string(cell.is_text() ? text(cell) : "");
    std::string number = shortest_text(cell.number());
    const std::vector<uint8_t>& decimals = padded_decimals[column];
    if (row >= decimals.size() || decimals[row] == 0) return number;
    if (number.find('.') == std::string::npos) number += '.';
    number.resize(number.find('.') + 1 + decimals[row], '0');
    return number;
  }

  /// Starts a table of no rows. Throws if an option is not one of its spellings.
  void set_columns(const std::vector<std::string>& given, const ReadOptions& options) {
    const std::string& mark = options.decimal;
    if (mark == "." || mark == "point") decimal = Decimal::point;
    if (mark == "," || mark == "comma") decimal = Decimal::comma;
    if (!mark.empty() && decimal == Decimal::unknown)
      refuse("--decimal is ", in_quotes(mark), ", but must be point or comma");
    const auto order =
        std::ranges::find(date_order_names, options.dates) - date_order_names.begin();
    if (order == std::ssize(date_order_names))
      refuse("--dates is ", in_quotes(options.dates), ", but must be dmy, mdy or ymd");
    dates_are_given = order > 0;
    names = distinct_names(given);
    na = options.na;
    date_orders.assign(names.size(), static_cast<DateOrder>(order));
    label_types.resize(names.size());
    columns.resize(names.size());
    padded_decimals.resize(names.size());
  }

  /// Appends `text` to a column if it is a plain number. While the decimal mark is only assumed,
  /// one such as 10.500 is left for the encoding to judge.
  bool append_number(std::string_view text, size_t column) {
    if (decimal_is_assumed && text.size() > 4 && text[text.size() - 4] == '.' &&
        depends_on_decimal(text))
      return false;
    const auto number = parse_plain_number(text, decimal);
    if (!number) return false;
    columns[column].push_back(Cell::of_number(*number));
    if (text.back() != '0') return true;
    size_t digits = 1;
    while (digits < 5 && digits < text.size() && is_digit(text[text.size() - 1 - digits])) ++digits;
    if (digits < 5 && digits < text.size() &&
        text[text.size() - 1 - digits] == (decimal == Decimal::comma ? ',' : '.')) {
      padded_decimals[column].resize(columns[column].size());
      padded_decimals[column].back() = static_cast<uint8_t>(digits);
    }
    return true;
  }

  void append_text(std::string_view text, size_t column) {
    note(text, column);
    columns[column].push_back(text.empty() && label_types[column].empty()
                                  ? Cell::missing()
                                  : Cell::of_text(texts.size()));
    if (columns[column].back().is_text()) texts.append(text).push_back('\0');
  }

  /// Makes the cells that equal one of `na` missing. Numbers are compared by value.
  void clear_missing() {
    for (const std::string& token : na) {
      const auto number = parse_plain_number(token, Decimal::point);
      const auto matches = [&](Cell cell) {
        if (!cell.is_text()) return cell.is_number() && cell.number() == number;
        const auto parsed = number ? parse_number(text(cell), decimal) : std::nullopt;
        return parsed ? parsed->value == number : text(cell) == token;
      };
      for (auto& column : columns) std::ranges::replace_if(column, matches, Cell::missing());
    }
  }

  void drop_last_row() {
    lines.pop_back();
    for (auto& column : columns) column.pop_back();
    kept.resize(kept.size() - kept_names.size());
  }

  /// `sales.csv, column "price"`.
  [[nodiscard]] std::string where(size_t column) const {
    return source + ", column " + in_quotes(names[column]);
  }
  /// `sales.csv, line 14, column "price"`.
  [[nodiscard]] std::string where(size_t row, size_t column) const {
    return at_line(source, lines[row]) + ", column " + in_quotes(names[column]);
  }
};

}  // namespace gvi::detail
