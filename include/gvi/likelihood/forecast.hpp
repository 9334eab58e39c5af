#pragma once

#include "gvi/piece.hpp"

namespace gvi {

namespace detail {
[[noreturn]] inline void lacks(const std::string& what) {
  throw std::invalid_argument("the likelihood has no " + what);
}
}  // namespace detail

/// The distributions p(y | f) of independent cells, `[draws, rows, targets]`. Every result has that
/// shape, or broadcasts to it. A method that a distribution lacks throws std::invalid_argument, and
/// a loss that needs it is refused.
class Forecast {
 public:
  virtual ~Forecast() = default;

  virtual Tensor log_density(const Tensor& y) const = 0;
  virtual Tensor mean() const = 0;
  virtual Tensor variance() const = 0;
  virtual bool discrete() const { return false; }

  /// log ∫ p^power, a sum when discrete.
  virtual Tensor log_power_integral(double /*power*/) const { detail::lacks("power integral"); }
  /// What the beta and gamma losses take for log p(y), and for that integral. Override it if the
  /// integral depends on the row, or if some rows have a density and others a probability.
  virtual std::pair<Tensor, Tensor> power_terms(const Tensor& y, double power) const {
    return {log_density(y), log_power_integral(power)};
  }
  virtual Tensor cdf(const Tensor& /*y*/) const { detail::lacks("distribution function"); }
  virtual Tensor quantile(double /*level*/) const { detail::lacks("quantiles"); }
  /// E|Y - y|.
  virtual Tensor distance(const Tensor& /*y*/) const { detail::lacks("distance between outcomes"); }
  /// E|Y - Y'| for independent draws.
  virtual Tensor spread() const { detail::lacks("distance between outcomes"); }
  /// 2 (log p)'' + (log p)'^2, with derivatives in y.
  virtual Tensor hyvarinen(const Tensor& /*y*/) const { detail::lacks("smooth density"); }
  /// A draw that is differentiable in the parameters.
  virtual Tensor sample() const { detail::lacks("differentiable draws"); }
  /// For classes: `[draws, rows, targets, classes]`.
  virtual Tensor probabilities() const { detail::lacks("classes"); }
};

using ForecastPtr = std::shared_ptr<const Forecast>;

}  // namespace gvi
