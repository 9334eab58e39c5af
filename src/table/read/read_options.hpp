#pragma once

#include <optional>
#include <string>

#include "table/cell/dates.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {

// Each reads one field of `ReadOptions`, and throws if it is not one of the allowed spellings.

std::optional<char> delimiter_option(const std::string& text);
Decimal decimal_option(const std::string& text);
DateOrder dates_option(const std::string& text);

}  // namespace gvi::detail
