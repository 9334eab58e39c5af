#pragma once

#include <functional>

#include "gvi/likelihood/forecast.hpp"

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

/// A forecast of counts from 0 up, with a finite variance. Its own quantiles are slow, so a
/// mixture's are bracketed without them.
class CountForecast : public Forecast {};

}  // namespace gvi::detail
