#pragma once

#include "gvi/train/posterior.hpp"

namespace gvi::detail {

/// As diagnose(), less the Monte Carlo errors.
Diagnostics diagnose_mixing(const Tensor& draws);

}  // namespace gvi::detail
