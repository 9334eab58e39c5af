#pragma once

#include "gvi/family/gaussian.hpp"

namespace gvi::detail {

/// The log of each coordinate's sd given the earlier ones, `[groups, size]`.
Tensor conditional_log_scale(const Gaussian& gaussian);
/// The variance of x'θ for each row of `x`, `[rows, size]`, as `[rows, groups]`.
Tensor variance_along(const Gaussian& gaussian, const Tensor& x);

}  // namespace gvi::detail
