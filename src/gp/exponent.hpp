#pragma once

#include <utility>

#include "gvi/gp/kernel.hpp"

namespace gvi::detail {

/// Two float64 matrices, a row for each row of `x` and of `z`, whose dot products are offset -
/// r²/2.
std::pair<Tensor, Tensor> exponent_factors(const StationaryKernel& kernel, const Tensor& x,
                                           const Tensor& z, const Tensor& offset);

}  // namespace gvi::detail
