#pragma once

#include <cstdint>

namespace gvi::detail {

/// What a formula is made of. Each acts on one or two numbers, a and b.
enum class Operation : std::uint8_t {
  input,
  add,
  multiply,
  divide,
  maximum,
  greater,  ///< 1 if a > b, else 0
  equal,    ///< 1 if a == b, else 0
  where,    ///< a if b is not 0, else 0
  detach,   ///< a, with no derivative
  table,    ///< at a, the function that has the constant b as its number
  total,    ///< the sum of a over the rows
  abs,
  sign,
  atan,
  erfc,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
};

/// A smooth function of one variable, as cubics in the position within each of its intervals.
struct Cubics {
  static constexpr int per_unit = 32;

  float low;
  std::int32_t intervals;
  const float* coefficients;  // four for each interval, the constant first
};

}  // namespace gvi::detail
