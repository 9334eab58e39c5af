#pragma once

#include <functional>

#include "gvi/likelihood/forecast.hpp"

// Searches for quantiles that have no formula. A search stays in its bracket, and has no gradient.
namespace gvi::detail {

/// A mixture's functions of `[rows, targets]`. Each cell's search is independent of the others.
struct Distribution {
  std::function<Tensor(const Tensor&)> cdf;
  std::function<Tensor(const Tensor&)> density;
};

/// Where to search: above `low`, and up to `high`.
struct Bracket {
  Tensor low;
  Tensor high;
  Tensor start;  // only a hint
};

/// The least whole number at which the cdf reaches `level`.
Tensor whole_quantile(const Distribution& p, double level, Bracket bracket);

/// The density is about constant over much less than `scale`.
Tensor continuous_quantile(const Distribution& p, double level, Bracket bracket,
                           const Tensor& scale);

/// A quantile `t`, with the gradient that the implicit function theorem gives it.
Tensor with_implicit_gradient(const Distribution& p, const Tensor& t);

/// A forecast of counts from 0 up, with a finite variance. Its own quantiles are slow, so a
/// mixture's are bracketed without them.
class CountForecast : public Forecast {
 public:
  static constexpr int least_log_mean = -60;
  static constexpr int most_log_mean = 30;

  bool discrete() const final { return true; }
};

/// Holds the quantile of any counts with this mean and sd, by Cantelli's inequality.
Bracket count_bracket(const Tensor& mean, const Tensor& sd, double level);

}  // namespace gvi::detail
