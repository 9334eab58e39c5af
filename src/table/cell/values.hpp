#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gvi::detail {

/// The decimal mark. The other mark, a space or an apostrophe may group thousands.
enum class Decimal : uint8_t { unknown, point, comma };

struct Number {
  double value = 0;
  std::string_view unit = {};  ///< "%", a currency sign, a word such as "kg", or nothing.
};

/// A finite number as people write it: 1.5e3, 1,234.5, $-12, (12), 12-, 12 %, 12 kg, $5.6M, $ -.
/// If the decimal mark is unknown, only a number that reads alike under both.
std::optional<Number> parse_number(std::string_view text, Decimal decimal);

/// The common case of `parse_number`, several times faster: digits with a minus sign, a decimal
/// mark and an exponent. It declines codes that a double would not give back, such as 007, 1E5
/// and integers of more than 15 digits.
std::optional<double> parse_plain_number(std::string_view text, Decimal decimal);

/// The shortest text that reads back as `value`.
std::string shortest_text(double value);

/// The only decimal mark under which `text` is a number, if there is just one.
Decimal decimal_shown_by(std::string_view text);

/// Whether `text` is one number under a decimal point and another under a comma, as 1,234 is.
bool depends_on_decimal(std::string_view text);
inline constexpr std::string_view two_decimals =
    "could have a decimal mark or a thousands separator; give --decimal point or --decimal comma";

bool is_currency(std::string_view unit);
bool has_currency(std::string_view text);

/// What "K", "M", "bn" or "million" multiplies an amount by, and 0 for any other word.
double amount_factor(std::string_view word);

/// The unit of a column that mixes such numbers as 450K and 1.2M, with no currency.
inline constexpr std::string_view scaled_unit = "K, M or B";

/// true, yes, t, y and their opposites, in any case.
std::optional<bool> parse_boolean(std::string_view text);

/// Empty, NA, NaN and the like, which are missing in any column.
bool is_missing(std::string_view text);

/// Those, and also None, a dash or a dot, which are missing among numbers but may be categories.
bool looks_absent(std::string_view text);

/// Whether `text` is a number, a date, a time or a boolean, and so unlikely to be a column's name.
bool looks_like_value(std::string_view text);

}  // namespace gvi::detail
