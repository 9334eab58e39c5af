#pragma once

#include <algorithm>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/draws.hpp"
#include "base/numerics.hpp"
#include "gvi/likelihood/symbolic.hpp"

// The predictive on symbols, and the rules that it shares with Predictive so that the two agree.
namespace gvi::detail {

/// The values to draw around each of a latent's `means`, for a mixture of about `draws` in all.
constexpr std::int64_t draws_for_each(std::int64_t means, std::int64_t draws) {
  return std::max<std::int64_t>(2, draws / means);
}

/// One node of the mean over pairs of a mixture's draws: each draw meets this quantile of the draws
/// that lie these `offsets` before it.
struct Pairing {
  double level;
  double weight;  // of each offset
  std::vector<std::int64_t> offsets;
};

/// Quadrature in normal scores over the partner's forecast. Small mixtures pair every draw with
/// every other; large ones pair each draw with one other per node.
inline std::vector<Pairing> pairings(std::int64_t draws) {
  static const Quadrature rule = gauss_hermite(16);
  std::vector<Pairing> all;
  double before = 0;
  for (std::int64_t node = 0; node < rule.nodes.size(0); ++node) {
    // Near draws come from one chain, so the offsets must be even by weight, and not by node.
    const auto weight = rule.weights[node].item<double>();
    const double share = std::exchange(before, before + weight) + weight / 2;
    std::vector<std::int64_t> offsets(draws <= 16 ? draws : 1);
    std::iota(offsets.begin(), offsets.end(),
              draws <= 16 ? 0 : 1 + std::llround(share * static_cast<double>(draws - 2)));
    all.push_back({.level = 0.5 * std::erfc(-rule.nodes[node].item<double>() / std::numbers::sqrt2),
                   .weight = weight / static_cast<double>(offsets.size()),
                   .offsets = offsets});
  }
  return all;
}

/// Predictive on symbols. Its results are undefined where they would need a search.
class SymbolicPredictive {
 public:
  SymbolicPredictive(const SymbolicLikelihood& likelihood, const SymbolicLatent& f,
                     std::int64_t draws)
      : forecast_(f.covariance.defined() ? likelihood.marginal(f) : nullptr),
        draws_(f.mean.draws()) {
    if (forecast_) return;
    const Symbol values = f.sample(draws_for_each(draws_, draws), /*same_for_rows=*/true);
    forecast_ =
        values.defined() ? likelihood.forecast(values) : std::make_shared<SymbolicForecast>();
    draws_ = values.draws();
  }

  Symbol log_density(const SymbolicTargets& y) const {
    return log_mean_exp(y.sum(forecast_->log_density(y.values)));
  }
  Symbol quantile(double level) const {
    return draws_ == 1 ? forecast_->quantile(level) : Symbol();
  }
  Symbol crps(const Symbol& y) const {
    const auto distance = [&](const Symbol& t) { return forecast_->distance(t); };
    return mean_of_draws(distance(y)) -
           0.5 * (draws_ == 1 ? forecast_->spread() : pairwise(distance));
  }
  Symbol square_integral() const {
    const auto density = [&](const Symbol& t) { return forecast_->log_density(t).exp(); };
    if (draws_ == 1) return forecast_->log_power_integral(2).exp();
    if (forecast_->classes() == 0) return pairwise(density);
    Symbol total = 0;
    for (std::int64_t k = 0; k < forecast_->classes(); ++k)
      total = total + mean_of_draws(density(static_cast<double>(k))).square();
    return total;
  }

 private:
  Symbol pairwise(const auto& method) const {
    Symbol total = 0;
    for (const auto& [level, weight, offsets] : pairings(draws_)) {
      const Symbol points = forecast_->quantile(level);
      for (const std::int64_t offset : offsets)
        total = total + weight * mean_of_draws(method(draws_from(points, draws_ - offset, draws_)));
    }
    return total;
  }

  SymbolicForecastPtr forecast_;
  std::int64_t draws_;
};

}  // namespace gvi::detail
