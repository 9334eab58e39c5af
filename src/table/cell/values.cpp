#include "table/cell/values.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <string>
#include <utility>

#include "base/parse.hpp"
#include "table/cell/dates.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

using Spellings = std::initializer_list<std::string_view>;

constexpr size_t exact_digits = 15;

bool is_one_of(std::string_view text, Spellings words) {
  constexpr size_t longest_word = 8;
  return text.size() <= longest_word && std::ranges::find(words, fold(text)) != words.end();
}

bool take_one_of(std::string_view& text, Spellings prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return take_prefix(text, prefix); });
}

/// Takes "$", "€", "US$" or "CHF", if the text starts with such a sign.
std::string_view take_currency(std::string_view& text) {
  std::string_view rest = text;
  const bool is_code =
      take_one_of(rest, {"USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD"}) &&
      (rest.empty() || trim(rest).data() != rest.data());
  for (int letters = 0;
       !is_code && letters < 2 && !rest.empty() && rest[0] >= 'A' && rest[0] <= 'Z'; ++letters)
    rest.remove_prefix(1);
  if (!is_code && (rest.empty() || utf8proc_category(take_character(rest)) != UTF8PROC_CATEGORY_SC))
    return {};
  const size_t size = text.size() - rest.size();
  return std::exchange(text, rest).substr(0, size);
}

std::string_view take_digits(std::string_view& text) {
  const auto count = static_cast<size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

/// A number of up to 15 digits and no exponent, or else NaN. Its digits and its power of ten are
/// both exact as doubles, so one division rounds it correctly (Clinger, 1990).
double short_decimal(std::string_view text, char mark) {
  static constexpr std::array<double, exact_digits> powers{
      1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  if (text.empty()) return NAN;
  const int64_t negative = text[0] == '-' ? 1 : 0;
  text.remove_prefix(static_cast<size_t>(negative));
  if (text.empty() || text.size() > exact_digits || !is_digit(text[0])) return NAN;
  int64_t digits = 0;
  size_t at = 0;
  const auto take_run = [&] {
    for (; at < text.size() && is_digit(text[at]); ++at) digits = (10 * digits) + (text[at] - '0');
  };
  take_run();
  if (at < text.size() && text[at] == mark) ++at;
  const size_t decimals = text.size() - at;
  take_run();
  if (at < text.size()) return NAN;
  return static_cast<double>(1 - (2 * negative)) * static_cast<double>(digits) / powers[decimals];
}

/// Takes the digits before the decimal mark: 1234567, 1,234,567 or the Indian 12,34,567.
std::optional<std::string> take_grouped_digits(std::string_view& text, std::string_view mark) {
  std::string digits(take_digits(text));
  if (digits.empty() || digits.size() > 3 || digits[0] == '0') return digits;
  size_t last_group = 3;
  std::string_view separator;
  for (std::string_view rest = text;
       take_one_of(rest, {mark, " ", "'", "\u00a0", "\u202f", "\u2009", "\u2019"}); text = rest) {
    const std::string_view taken = text.substr(0, text.size() - rest.size());
    const std::string_view group = take_digits(rest);
    if (group.empty()) break;
    if (!separator.empty() && taken != separator) return std::nullopt;
    separator = taken;
    last_group = group.size();
    if (last_group != 3 && (last_group != 2 || separator != ",")) return std::nullopt;
    digits += group;
  }
  return last_group == 3 ? std::optional(digits) : std::nullopt;
}

std::optional<double> take_magnitude(std::string_view& text, Decimal decimal) {
  const bool point = decimal == Decimal::point;
  auto plain = take_grouped_digits(text, point ? "," : ".");
  if (!plain) return std::nullopt;
  if (take_prefix(text, point ? "." : ",")) plain->append(".").append(take_digits(text));
  if (std::string_view rest = text; take_one_of(rest, {"e", "E"})) {
    const bool negative = take_one_of(rest, {"-", "\u2212"});
    if (!negative) take_prefix(rest, "+");
    if (const std::string_view exponent = take_digits(rest); !exponent.empty()) {
      plain->append(negative ? "e-" : "e").append(exponent);
      text = rest;
    }
  }
  return parse_double(*plain);
}

bool is_unit(std::string_view text) {
  constexpr size_t longest_unit = 12;
  const auto is_symbol = [](char c) {
    return is_letter(c) || c == '/' || static_cast<unsigned char>(c) >= 0x80;
  };
  return text == "%" || is_currency(text) ||
         (text.size() <= longest_unit && std::ranges::all_of(text, is_symbol));
}

std::optional<Number> parse_with_mark(std::string_view text, Decimal decimal) {
  int minus_signs = 0;
  const auto take_sign = [&] {
    if (!take_prefix(text, "+") && take_one_of(text, {"-", "\u2212", "\u2013"})) ++minus_signs;
  };
  const auto take_brackets = [&] {
    if (!text.starts_with('(') || !text.ends_with(')')) return;
    text = trim(text.substr(1, text.size() - 2));
    ++minus_signs;
  };

  Number number;
  take_brackets();
  take_sign();
  number.unit = take_currency(text);
  if (!number.unit.empty()) {
    text = trim(text);
    take_brackets();
    take_sign();
  }
  const bool is_bare_dash = number.unit.empty() ? is_currency(trim(text)) : text.empty();
  if (minus_signs == 1 && is_bare_dash)  // an accountant's zero
    return Number{.value = 0, .unit = number.unit.empty() ? trim(text) : number.unit};
  auto magnitude = take_magnitude(text, decimal);
  if (!magnitude) return std::nullopt;
  if (text == "-") {
    ++minus_signs;
  } else if (!text.empty()) {
    text = trim(text);
    const std::string_view word =
        text.substr(0, std::ranges::find_if_not(text, is_letter) - text.begin());
    const std::string_view after = trim(text.substr(word.size()));
    const double factor = amount_factor(word);
    if (factor > 0 && (number.unit.empty() ? is_currency(after) : after.empty())) {
      *magnitude *= factor;
      if (number.unit.empty()) number.unit = after;
    } else if (number.unit.empty() && is_unit(text)) {
      number.unit = text;
    } else {
      return std::nullopt;
    }
  }
  if (minus_signs > 1 || !std::isfinite(*magnitude)) return std::nullopt;
  number.value = minus_signs == 1 ? -*magnitude : *magnitude;
  return number;
}

}  // namespace

std::optional<Number> parse_number(std::string_view text, Decimal decimal) {
  const auto is_part = [](char c) { return is_digit(c) || c == '-' || c == "\u2013"[2]; };
  if (std::ranges::none_of(text, is_part)) return std::nullopt;
  if (decimal != Decimal::unknown) return parse_with_mark(text, decimal);
  const auto point = parse_with_mark(text, Decimal::point);
  const auto comma = parse_with_mark(text, Decimal::comma);
  return point && comma && point->value == comma->value ? point : std::nullopt;
}

std::optional<double> parse_plain_number(std::string_view text, Decimal decimal) {
  // The first character is too often 0 for a branch on it to be predicted.
  if (text.size() > 1 && static_cast<unsigned>((256 * (text[0] - '0')) + (text[1] - '0')) < 10)
    return std::nullopt;
  const char mark = decimal == Decimal::point ? '.' : decimal == Decimal::comma ? ',' : '\0';
  if (const double value = short_decimal(text, mark); !std::isnan(value)) return value;
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  return mark == '.' ? parse_double(text) : parse_double(std::string(text).replace(at, 1, "."));
}

std::string shortest_text(double value) {
  std::array<char, 32> text{};
  char* end = text.data() + text.size();
  const bool is_whole = std::abs(value) < 1e15 && value == std::floor(value);
  end = is_whole ? std::to_chars(text.data(), end, static_cast<int64_t>(value)).ptr
                 : std::to_chars(text.data(), end, value).ptr;
  return {text.data(), end};
}

Decimal decimal_shown_by(std::string_view text) {
  if (text.find_first_of(".,") == std::string_view::npos) return Decimal::unknown;
  const bool point = parse_number(text, Decimal::point).has_value();
  const bool comma = parse_number(text, Decimal::comma).has_value();
  if (point == comma) return Decimal::unknown;
  return point ? Decimal::point : Decimal::comma;
}

bool depends_on_decimal(std::string_view text) {
  const auto point = parse_number(text, Decimal::point);
  const auto comma = parse_number(text, Decimal::comma);
  return point && comma && point->value != comma->value;
}

bool is_currency(std::string_view unit) { return !take_currency(unit).empty() && unit.empty(); }

bool has_currency(std::string_view text) {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (!take_currency(text).empty()) return true;
  }
  return false;
}

double amount_factor(std::string_view word) {
  if (is_one_of(word, {"k", "thousand"})) return 1e3;
  if (is_one_of(word, {"m", "mm", "mn", "million"})) return 1e6;
  if (is_one_of(word, {"b", "bn", "billion"})) return 1e9;
  return is_one_of(word, {"t", "tn", "trillion"}) ? 1e12 : 0;
}

std::optional<bool> parse_boolean(std::string_view text) {
  if (is_one_of(text, {"true", "yes", "t", "y"})) return true;
  if (is_one_of(text, {"false", "no", "f", "n"})) return false;
  return std::nullopt;
}

bool is_missing(std::string_view text) {
  return is_one_of(text,
                   {"", "na", "n/a", "nan", "-nan", "null", "?", "#n/a", "<na>", "\\n", "nat"}) &&
         text != "Na" && text != "Nat";
}

bool looks_absent(std::string_view text) {
  return is_missing(text) ||
         is_one_of(text, {"none", "nil", "missing", "n.a.", "-", "--", "\u2013", "\u2014", "."});
}

bool looks_like_value(std::string_view text) {
  for (const Decimal decimal : {Decimal::point, Decimal::comma}) {
    const auto number = parse_number(text, decimal);
    if (number && (number->unit.empty() || number->unit == "%" || is_currency(number->unit))) {
      return true;
    }
  }
  return is_one_of(text, {"true", "false"}) || is_date(text) || parse_time(text);
}

}  // namespace gvi::detail
