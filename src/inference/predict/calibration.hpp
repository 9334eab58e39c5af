#pragma once

#include "gvi/train/calibrate.hpp"

/// What calibrating a network and a Model have in common.
namespace gvi::detail {

/// Each target's distance from the mean, over that of the 95% interval's end on its side.
Tensor miss_ratios(const Predictive& predictive, const Tensor& y);

/// For each column of `y`, the factor on the spread that suits its ratios. NaNs are passed over.
Tensor spread_factors(const Tensor& y, const Tensor& ratios, bool robust);

}  // namespace gvi::detail
