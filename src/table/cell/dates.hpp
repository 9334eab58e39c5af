#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace gvi::detail {

/// Which comes first in a date such as 01/02/2024.
enum class DateOrder : uint8_t { unknown, dmy, mdy, ymd };
inline constexpr std::array<std::string_view, 4> date_order_names{"", "dmy", "mdy", "ymd"};
inline constexpr std::array first_parts{"", "day", "month", "year"};

/// Seconds since 1970-01-01 UTC. The date is 2024-01-31, 2024/01/31, 2024-01, 31/01/2024, 1/31/24,
/// 31.01.2024, 31 Jan 2024, 31-Jan-24 or January 31, 2024. A time and an offset may follow.
///
/// If the order is unknown, dates with dots are day first, and any other date that depends on the
/// order gives nothing.
std::optional<double> parse_date(std::string_view text, DateOrder order);

/// Whether a date ends in a time zone or an offset from UTC.
bool has_zone(std::string_view date);

/// Whether `text` is a date in either order.
bool is_date(std::string_view text);

/// The only order in which `text` is a date, or `unknown` if it is a different date in each.
/// Nothing if the order makes no difference.
std::optional<DateOrder> order_shown_by(std::string_view text);

/// Seconds since midnight, from 14:30, 14:30:15.5 or 2:30 PM.
std::optional<double> parse_time(std::string_view text);

}  // namespace gvi::detail
