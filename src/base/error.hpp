#pragma once

#include <cmath>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

// Checks of arguments. Each throws std::invalid_argument, or returns the value that it was given.
namespace gvi::detail {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.precision(10);
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(text(parts...));
}

/// Throws "WHERE: ARGUMENT is VALUE, but must be REQUIREMENT" unless `ok`.
template <class Value>
const Value& require(bool ok, std::string_view where, std::string_view argument, const Value& value,
                     std::string_view requirement) {
  if (!ok) refuse(where, ": ", argument, " is ", value, ", but must be ", requirement);
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

template <class Number>
Number positive(std::string_view where, std::string_view argument, Number value) {
  return require(value > 0 && std::isfinite(static_cast<double>(value)), where, argument, value,
                 "positive and finite");
}

inline double probability(std::string_view where, std::string_view argument, double value) {
  return require(value > 0 && value < 1, where, argument, value, "between 0 and 1");
}

}  // namespace gvi::detail
