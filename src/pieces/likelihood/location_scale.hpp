#pragma once

#include <functional>

#include "gvi/likelihood/forecast.hpp"
#include "gvi/likelihood/symbolic.hpp"

namespace gvi::detail {

/// The forecast whose numbers are tensors, or else symbols.
template <class T>
using ForecastOf = std::conditional_t<std::same_as<T, Tensor>, Forecast, SymbolicForecast>;
template <class T>
using ForecastPtrOf = std::shared_ptr<const ForecastOf<T>>;

template <class T>
ForecastPtrOf<T> normal_forecast(const T& location, const T& log_scale);
template <class T>
ForecastPtrOf<T> laplace_forecast(const T& location, const T& log_scale);
template <class T>
ForecastPtrOf<T> student_t_forecast(const T& location, const T& log_scale, double dof);

/// The formulas of a likelihood that has only a forecast, which `make` gives.
inline SymbolicLikelihoodPtr with_forecast(std::function<SymbolicForecastPtr(const Symbol&)> make) {
  struct Formulas final : SymbolicLikelihood {
    SymbolicForecastPtr forecast(const Symbol& f) const override { return make(f); }
    std::function<SymbolicForecastPtr(const Symbol&)> make;
  };
  auto formulas = std::make_unique<Formulas>();
  formulas->make = std::move(make);
  return formulas;
}

/// Throws unless `dof` is a whole number from 3 to 100.
double checked_dof(const char* where, double dof);

}  // namespace gvi::detail
