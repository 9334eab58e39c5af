#pragma once

#include "gvi/train/posterior.hpp"

namespace gvi::detail {

/// As diagnose(), less the Monte Carlo errors.
Diagnostics diagnose_mixing(const Tensor& draws);
/// The effective size of each quantity's mean, or 0 if it is constant.
Tensor effective_sizes(const Tensor& draws);

}  // namespace gvi::detail
