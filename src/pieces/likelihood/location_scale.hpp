#pragma once

#include "gvi/likelihood/forecast.hpp"
#include "gvi/likelihood/symbolic.hpp"

namespace gvi::detail {

ForecastPtr normal_forecast(const Tensor& location, const Tensor& log_scale);
SymbolicForecastPtr normal_forecast(const Symbol& location, const Symbol& log_scale);
ForecastPtr laplace_forecast(const Tensor& location, const Tensor& log_scale);
ForecastPtr student_t_forecast(const Tensor& location, const Tensor& log_scale, double dof);

/// Throws unless `dof` is a whole number from 3 to 100.
double checked_dof(const char* where, double dof);

}  // namespace gvi::detail
