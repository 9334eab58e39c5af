#include "inference/predict/calibration.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/train/metrics.hpp"
#include "inference/predict/outliers.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"

namespace gvi {
namespace detail {
namespace {

constexpr double calibration_level = 0.95;

/// The least factor, from `factor` up, whose Gaussian log loss is near the best one's. Covering 95%
/// of the rows could otherwise leave the other 5% all but impossible.
double spare_the_tail(double factor, const Tensor& ratios) {
  const double best = 1.959964 * ratios.square().mean().sqrt().item<double>();
  return std::max(factor, 0.8 * best);
}

double spread_factor(const Tensor& y, const Tensor& ratios, bool robust) {
  if (ratios.numel() == 0) return 1;
  const bool sets_outliers_aside = robust && !is_mostly_tied(y);
  const Tensor kept = sets_outliers_aside ? ratios.index({~outliers_among(ratios)}) : ratios;
  const auto factor = kept.quantile(calibration_level).item<double>();
  return std::max(sets_outliers_aside ? factor : spare_the_tail(factor, kept), 1e-3);
}

/// The factor from 1/16 to 16 with the lowest score, to 1%, by halving the stride of a search.
double best_factor(const std::function<double(double)>& score) {
  std::pair best(score(1), 0.0);
  for (int round = 0; round < 8; ++round) {
    const double centre = best.second;
    const double stride = std::exp2(1 - round);
    for (const double power : {centre - stride, centre + stride})
      best = std::min(best, {score(std::exp2(power)), power});
  }
  return std::exp2(best.second);
}

}  // namespace

Tensor miss_ratios(const Predictive& predictive, const Tensor& y) {
  const Tensor mean = predictive.mean();
  const auto [lower, upper] = predictive.interval(calibration_level);
  return ((y - mean) / (torch::where(y > mean, upper, lower) - mean)).abs();
}

Tensor spread_factors(const Tensor& y, const Tensor& ratios, bool robust) {
  std::vector<double> factors;
  for (std::int64_t j = 0; j < y.size(1); ++j) {
    const Tensor seen = ratios.select(1, j).isfinite();
    factors.push_back(
        spread_factor(y.select(1, j).index({seen}), ratios.select(1, j).index({seen}), robust));
  }
  return torch::tensor(factors, torch::kFloat64);
}

}  // namespace detail

Predictive predict_calibrated(const Network& network, const Likelihood& likelihood, const Tensor& x,
                              const Tensor& calibration, const PredictOptions& options) {
  using namespace detail;
  const bool has_logits = calibrates_logits(likelihood);
  const std::int64_t wanted = has_logits ? 1 : likelihood->targets();
  if (!calibration.defined() || calibration.numel() != wanted ||
      !calibration.log().isfinite().all().item<bool>())
    refuse("gvi::predict_calibrated: the calibration must be ", wanted,
           " positive numbers, as gvi::calibrate gives");
  const Tensor factors = on_host(calibration.detach()).flatten();
  if (!has_logits) return with_spread_times(predict(network, likelihood, x, options), factors);
  const Latent latent = predict_latent(network, x, options);
  const Positions positions = positions_for(network, {x, {}}, latent, *likelihood, options);
  return predictive_of(
      likelihood, with_logits_times(positions.as_rows(latent), factors.item<double>()), options);
}

Tensor calibrate(const Network& network, const Likelihood& likelihood, const Data& held_out,
                 const PredictOptions& options, bool robust) {
  using namespace detail;
  if (!likelihood || !held_out.x.defined() || !held_out.y.defined())
    refuse("gvi::calibrate: it needs a likelihood, and rows of both x and y");
  const bool has_logits = calibrates_logits(likelihood);
  const torch::NoGradGuard no_grad;
  Latent latent = predict_latent(network, held_out.x, options);
  const Positions positions = positions_for(network, held_out, latent, *likelihood, options);
  latent = positions.as_rows(latent);
  const Tensor cells = positions.in_order(on_host(held_out.y));
  require(cells.numel() == latent.mean.size(1) * likelihood->targets(), "gvi::calibrate",
          "y's shape", held_out.y.sizes(), "that of the predictions");
  const Tensor y = cells.reshape({-1, likelihood->targets()});
  const Targets targets(y, y.options());
  likelihood->check(targets);
  const auto observed = targets.observed.amax(1).sum().item<double>();
  require(observed >= 20, "gvi::calibrate", "the number of rows with a target", observed,
          "at least 20");
  if (!has_logits)
    return spread_factors(y, miss_ratios(predictive_of(likelihood, latent, options), y), robust);

  const auto score = [&](double factor) {
    const Predictive p = predictive_of(likelihood, with_logits_times(latent, factor), options);
    if (!robust) return -p.log_density(y).sum().item<double>();
    if (likelihood->targets() > 1) return (p.mean() - y).square().nansum().item<double>();
    return classification_metrics(p, y).brier;
  };
  return torch::full({1}, best_factor(score), torch::kFloat64);
}

}  // namespace gvi
