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
  exp,
  expm1,
  log,
  log1p,
  sqrt,
};

}  // namespace gvi::detail
