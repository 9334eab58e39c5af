#include "table/cell/dates.hpp"

#include <algorithm>
#include <chrono>
#include <string>

#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

/// A run of digits, or the name of a month. It has no digits if it is a name or is absent.
struct DatePart {
  int value = 0;
  size_t digits = 0;

  [[nodiscard]] bool is_month_name() const { return digits == 0 && value > 0; }
  [[nodiscard]] bool is_short() const { return digits == 1 || digits == 2; }
};

DatePart take_date_number(std::string_view& text, size_t most_digits = 4) {
  DatePart part;
  for (; part.digits < most_digits && !text.empty() && is_digit(text[0]); ++part.digits) {
    part.value = (10 * part.value) + (text[0] - '0');
    text.remove_prefix(1);
  }
  return part;
}

DatePart take_date_part(std::string_view& text) {
  constexpr std::array<std::string_view, 12> months{
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  const auto letters =
      static_cast<size_t>(std::ranges::find_if_not(text, is_letter) - text.begin());
  if (letters < 3) return take_date_number(text);
  const std::string word = fold(text.substr(0, letters));
  for (size_t month = 0; month < months.size(); ++month) {
    if (!months[month].starts_with(word)) continue;
    text.remove_prefix(letters);
    return {.value = static_cast<int>(month) + 1};
  }
  return {};
}

/// Returns 0 if there is no separator. A comma and a space count as a space.
char take_date_separator(std::string_view& text) {
  if (take_prefix(text, ", ")) return ' ';
  for (const std::string_view separator : {"-", "/", ".", " "}) {
    if (take_prefix(text, separator)) return separator[0];
  }
  return 0;
}

std::optional<double> seconds_at_midnight(DatePart year, DatePart month, DatePart day) {
  if (year.digits == 2) {
    year.value += year.value < 69 ? 2000 : 1900;  // the POSIX rule
  } else if (year.digits != 4) {
    return std::nullopt;
  }
  if (!day.is_short() || !(month.is_short() || month.is_month_name())) return std::nullopt;
  const std::chrono::year_month_day date{std::chrono::year(year.value),
                                         std::chrono::month(static_cast<unsigned>(month.value)),
                                         std::chrono::day(static_cast<unsigned>(day.value))};
  if (!date.ok()) return std::nullopt;
  return 86400.0 * static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
}

std::optional<double> take_calendar_day(std::string_view& text, DateOrder order) {
  const DatePart first = take_date_part(text);
  const char separator = take_date_separator(text);
  if (separator == 0) return std::nullopt;
  const DatePart second = take_date_part(text);
  if (text.empty()) {
    const DatePart day{.value = 1, .digits = 1};
    if (first.is_month_name() && second.digits == 4) return seconds_at_midnight(second, first, day);
    const bool year_month = first.digits == 4 && separator == '-' && second.digits == 2;
    return year_month ? seconds_at_midnight(first, second, day) : std::nullopt;
  }
  if (take_date_separator(text) != separator) return std::nullopt;
  const DatePart third = take_date_number(text);

  if (first.is_month_name()) return seconds_at_midnight(third, first, second);
  if (separator == ' ' && !second.is_month_name()) return std::nullopt;
  if (first.digits == 4 || (order == DateOrder::ymd && third.digits != 4))
    return seconds_at_midnight(first, second, third);
  if (second.is_month_name()) return seconds_at_midnight(third, second, first);

  const bool is_version = separator == '.' && third.digits == 2 && first.digits + second.digits < 4;
  if (is_version) return std::nullopt;
  const auto day_first = seconds_at_midnight(third, second, first);
  const auto month_first = seconds_at_midnight(third, first, second);
  if (order == DateOrder::mdy) return month_first;
  if (order == DateOrder::dmy || separator == '.') return day_first;
  return day_first == month_first ? day_first : std::nullopt;
}

std::optional<double> take_clock_time(std::string_view& text) {
  DatePart hour = take_date_number(text, 2);
  if (hour.digits == 0 || !take_prefix(text, ":")) return std::nullopt;
  const DatePart minute = take_date_number(text, 2);
  if (minute.digits != 2 || minute.value > 59) return std::nullopt;
  double seconds = 0;
  if (take_prefix(text, ":")) {
    const DatePart second = take_date_number(text, 2);
    if (second.digits != 2 || second.value > 60) return std::nullopt;
    seconds = second.value;
    if (take_prefix(text, ".") || take_prefix(text, ",")) {
      const DatePart fraction = take_date_number(text, 9);
      double scale = 1;
      for (size_t digit = 0; digit < fraction.digits; ++digit) scale *= 10;
      seconds += fraction.value / scale;
    }
  }
  std::string_view rest = text;
  if (!take_prefix(rest, " ")) take_prefix(rest, "\u202f");
  if (const std::string half = fold(rest.substr(0, 2)); half == "am" || half == "pm") {
    if (hour.value > 12) return std::nullopt;
    hour.value = (hour.value % 12) + (half == "pm" ? 12 : 0);
    text = rest.substr(2);
  }
  if (hour.value > 24) return std::nullopt;
  return (3600.0 * hour.value) + (60.0 * minute.value) + seconds;
}

/// Seconds east of UTC, from nothing, Z, UTC, +05, +0530 or +05:30.
std::optional<double> parse_utc_offset(std::string_view text) {
  text = trim(text);
  if (text.empty() || text == "Z" || text == "UTC" || text == "GMT") return 0;
  const bool west = take_prefix(text, "-");
  if (!west && !take_prefix(text, "+")) return std::nullopt;
  const DatePart hours = take_date_number(text, 2);
  take_prefix(text, ":");
  const DatePart minutes = take_date_number(text, 2);
  if (hours.digits != 2 || hours.value > 23 || minutes.digits == 1 || !text.empty()) {
    return std::nullopt;
  }
  return (west ? -60.0 : 60.0) * ((60 * hours.value) + minutes.value);
}

}  // namespace

std::optional<double> parse_date(std::string_view text, DateOrder order) {
  const auto midnight = take_calendar_day(text, order);
  if (!midnight || text.empty()) return midnight;
  if (!take_prefix(text, "T") && take_date_separator(text) != ' ') return std::nullopt;
  const auto time = take_clock_time(text);
  const auto offset = parse_utc_offset(text);
  if (!time || !offset) return std::nullopt;
  return (*midnight - *offset) + *time;
}

bool has_zone(std::string_view date) {
  const size_t clock = date.find(':');
  return clock != std::string_view::npos &&
         date.find_first_of("+-ZUG", clock) != std::string_view::npos;
}

bool is_date(std::string_view text) {
  return parse_date(text, DateOrder::dmy) || parse_date(text, DateOrder::mdy);
}

std::optional<DateOrder> order_shown_by(std::string_view text) {
  const bool may_show = text.size() >= 6 && is_digit(text[0]) &&
                        text.substr(1, 2).find_first_of("/-.") != std::string_view::npos;
  if (!may_show) return std::nullopt;
  const auto day_first = parse_date(text, DateOrder::dmy);
  const auto month_first = parse_date(text, DateOrder::mdy);
  if (day_first == month_first) return std::nullopt;
  if (day_first && month_first) return DateOrder::unknown;
  return day_first ? DateOrder::dmy : DateOrder::mdy;
}

std::optional<double> parse_time(std::string_view text) {
  const auto time = take_clock_time(text);
  return text.empty() ? time : std::nullopt;
}

}  // namespace gvi::detail
