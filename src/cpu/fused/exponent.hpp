#pragma once

#include <utility>

#include "gvi/gp/kernel.hpp"

namespace gvi::fused {

/// Two matrices, a row for each row of `x` and of `z`, whose dot products are log k(x, z). All is
/// float64 on the CPU, and the widths agree.
std::pair<Tensor, Tensor> exponent_factors(const RbfKernelImpl& kernel, const Tensor& x,
                                           const Tensor& z);

}  // namespace gvi::fused
