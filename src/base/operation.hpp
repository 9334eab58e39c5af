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
  sigmoid,
  log_add_exp,  ///< log(exp(a) + exp(b))
  lgamma,
  digamma,  ///< only as the slope of lgamma
  sin,
  cos,
  floor,
  // The rest are only in the tape of a whole model.
  sum,     ///< of a list
  call,    ///< gives a list to LibTorch
  result,  ///< one of the numbers that the call a returned; they follow it in order
  gather,  ///< in a compiled step: the numbers at a list of places
};

/// A smooth function of one variable, as cubics in the position within each of its intervals.
struct Cubics {
  static constexpr int per_unit = 32;

  float low;
  std::int32_t intervals;
  const float* coefficients;  // four for each interval, the constant first
};

}  // namespace gvi::detail
