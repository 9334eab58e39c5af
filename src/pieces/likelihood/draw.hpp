#pragma once

#include "gvi/likelihood/forecast.hpp"

/// One new target for each cell of any forecast.
namespace gvi::detail {

/// By its own sample(), or else by inverting its cdf. It is differentiable unless it is a count.
Tensor draw_number(const Forecast& forecast);
Tensor draw_class(const Forecast& forecast);

}  // namespace gvi::detail
