#include "gvi/train/metrics.hpp"

#include "base/error.hpp"

namespace gvi {

RegressionMetrics regression_metrics(const Predictive& predictive, const Tensor& y, double level) {
  const Tensor log_density = predictive.log_density(y);
  const Targets targets(y, log_density.options());
  const auto rows = targets.observed.amax(1).sum().item<double>();
  if (rows == 0) detail::refuse("gvi::regression_metrics: every target is missing");
  const auto average = [&](const Tensor& cells) {
    return (targets.sum(cells).sum() / targets.observed.sum()).item<double>();
  };
  const Tensor error = targets.values - predictive.mean();
  const auto [lower, upper] = predictive.interval(level);
  return {.rows = static_cast<std::int64_t>(rows),
          .rmse = std::sqrt(average(error.square())),
          .mae = average(error.abs()),
          .nll = -log_density.sum().item<double>() / rows,
          .crps = average(predictive.crps(targets.values)),
          .coverage = average((targets.values >= lower) & (targets.values <= upper)),
          .interval_width = average(upper - lower)};
}

ClassificationMetrics classification_metrics(const Tensor& probabilities, const Tensor& labels) {
  constexpr std::int64_t bins = 15;
  if (probabilities.dim() != 2 || labels.numel() != probabilities.size(0)) {
    detail::refuse("gvi::classification_metrics: probabilities ", probabilities.sizes(),
                   " do not go with labels ", labels.sizes());
  }
  const Tensor seen = labels.flatten().isnan().logical_not().nonzero().squeeze(1);
  if (seen.numel() == 0) detail::refuse("gvi::classification_metrics: every label is missing");
  const Tensor p = probabilities.to(torch::kFloat64).index_select(0, seen);
  const Tensor y = labels.flatten().index_select(0, seen).to(torch::kLong);
  if (((y < 0) | (y >= p.size(1))).any().item<bool>()) {
    detail::refuse("gvi::classification_metrics: a label is not a class from 0 to ", p.size(1) - 1);
  }
  const Tensor truth = p.gather(1, y.unsqueeze(1)).squeeze(1);
  const auto [confidence, guess] = p.max(1);
  const Tensor right = (guess == y).to(torch::kFloat64);
  const Tensor bin = (confidence * bins).to(torch::kLong).clamp_max(bins - 1);
  return {.rows = y.size(0),
          .accuracy = right.mean().item<double>(),
          .nll = -truth.clamp_min(1e-300).log().mean().item<double>(),
          .brier = (p.square().sum(1) - 2 * truth + 1).mean().item<double>(),
          .ece = bin.bincount(right - confidence, bins).abs().sum().item<double>() /
                 static_cast<double>(y.size(0))};
}

}  // namespace gvi
