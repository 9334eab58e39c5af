#pragma once

#include <cmath>
#include <cstdint>

namespace gvi::detail {

enum class Round : std::uint8_t { nearest, down, up };

/// `value` as a multiple of the largest power of ten that is at most a tenth of `spread`.
///
/// A median, a quantile or an extreme is one row's cell. Rounded, it serves a model as well, and a
/// file that keeps it no longer quotes that row. A spread of 0 leaves the value as it is.
inline double coarsened(double value, double spread, Round way = Round::nearest) {
  const double exponent = std::floor(std::log10(spread)) - 1;
  const double power = std::pow(10, std::abs(exponent));  // exact, unlike a negative power
  const double steps = exponent < 0 ? value * power : value / power;
  const double whole = way == Round::down ? std::floor(steps)
                       : way == Round::up ? std::ceil(steps)
                                          : std::round(steps);
  const double result = exponent < 0 ? whole / power : whole * power;
  return std::isfinite(result) ? result : value;
}

}  // namespace gvi::detail
