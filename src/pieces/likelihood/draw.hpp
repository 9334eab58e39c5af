#pragma once

#include "gvi/likelihood/forecast.hpp"
#include "gvi/random.hpp"

/// One new target for each cell of any forecast.
namespace gvi::detail {

inline Tensor uniform_like(const Tensor& like) {
  return torch::special_ndtr(normal(like.sizes(), like.options()));
}

/// The least value whose cdf reaches `level`, by bisection within Chebyshev's bounds.
inline Tensor inverse_cdf(const Forecast& forecast, const Tensor& level) {
  const torch::NoGradGuard no_grad;
  const bool counts = forecast.discrete();
  Tensor low = forecast.mean() - (forecast.variance() / level).sqrt();
  Tensor high = forecast.mean() + (forecast.variance() / (1 - level)).sqrt();
  if (counts) {
    low = (low.floor() - 1).clamp_min(-1);
    high = high.ceil();
  }
  for (int round = 0; round < 50 && !(counts && (high - low).max().item<double>() <= 1); ++round) {
    const Tensor middle = counts ? ((low + high) / 2).ceil() : (low + high) / 2;
    const Tensor reaches = forecast.cdf(middle) >= level;
    low = torch::where(reaches, low, middle);
    high = torch::where(reaches, middle, high);
  }
  return high;
}

/// By its own sample(), or else by inverting its cdf. It is differentiable unless it is a count.
inline Tensor draw_number(const Forecast& forecast) {
  try {
    return forecast.sample();
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): it has none of its own
  }
  const Tensor mean = forecast.mean();
  Tensor y = inverse_cdf(forecast, uniform_like(mean));
  if (forecast.discrete() || !mean.requires_grad()) return y;
  // The draw moves so as to keep its level (Figurnov et al. 2018).
  const Tensor level = forecast.cdf(y);
  return y - (level - level.detach()) / forecast.log_density(y).detach().exp().clamp_min(1e-300);
}

inline Tensor draw_class(const Forecast& forecast) {
  const Tensor totals = forecast.probabilities().detach().cumsum(3);
  return (totals.slice(3, 0, -1) < uniform_like(totals.narrow(3, 0, 1))).sum(3).to(totals.dtype());
}

}  // namespace gvi::detail
