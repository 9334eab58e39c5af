#include "gvi/likelihood/forecast.hpp"

#include "base/error.hpp"

namespace gvi {
namespace {

[[noreturn]] void lacks(const char* what) { detail::refuse("the likelihood has no ", what); }

}  // namespace

Tensor Forecast::log_power_integral(double /*power*/) const { lacks("power integral"); }
Tensor Forecast::cdf(const Tensor& /*y*/) const { lacks("distribution function"); }
Tensor Forecast::quantile(double /*level*/) const { lacks("quantiles"); }
Tensor Forecast::distance(const Tensor& /*y*/) const { lacks("distance between outcomes"); }
Tensor Forecast::spread() const { lacks("distance between outcomes"); }
Tensor Forecast::hyvarinen(const Tensor& /*y*/) const { lacks("smooth density"); }
Tensor Forecast::sample() const { lacks("differentiable draws"); }
Tensor Forecast::probabilities() const { lacks("classes"); }

}  // namespace gvi
