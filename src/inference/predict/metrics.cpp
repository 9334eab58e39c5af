#include "gvi/train/metrics.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {

void RegressionScorer::add(const Predictive& predictive, const Tensor& y) {
  const Tensor log_density = predictive.log_density(y);
  const Targets targets(y, log_density.options());
  sums_.rows += targets.observed.amax(1).sum().item<std::int64_t>();
  sums_.nll -= log_density.sum().item<double>();
  if (!predictive.predicts_targets()) {
    cells_ = NAN;
    return;
  }
  const auto total = [&](const Tensor& cells) { return targets.sum(cells).sum().item<double>(); };
  const Tensor error = targets.values - predictive.mean();
  const auto [lower, upper] = predictive.interval(level_);
  cells_ += targets.observed.sum().item<double>();
  sums_.rmse += total(error.square());
  sums_.mae += total(error.abs());
  sums_.crps += total(predictive.crps(targets.values));
  sums_.coverage += total((targets.values >= lower) & (targets.values <= upper));
  sums_.interval_width += total(upper - lower);
}

RegressionMetrics RegressionScorer::metrics() const {
  if (sums_.rows == 0) detail::refuse("gvi::regression_metrics: every target is missing");
  return {.rows = sums_.rows,
          .rmse = std::sqrt(sums_.rmse / cells_),
          .mae = sums_.mae / cells_,
          .nll = sums_.nll / static_cast<double>(sums_.rows),
          .crps = sums_.crps / cells_,
          .coverage = sums_.coverage / cells_,
          .interval_width = sums_.interval_width / cells_};
}

RegressionMetrics regression_metrics(const Predictive& predictive, const Tensor& y, double level) {
  RegressionScorer scorer(level);
  scorer.add(predictive, y);
  return scorer.metrics();
}

void ClassificationScorer::add(const Tensor& probabilities, const Tensor& labels) {
  constexpr const char* where = "gvi::classification_metrics";
  if (probabilities.dim() != 2 || labels.numel() != probabilities.size(0)) {
    detail::refuse(where, ": probabilities ", probabilities.sizes(), " do not go with labels ",
                   labels.sizes());
  }
  const Tensor given = detail::on_host(labels.detach()).flatten();
  const Tensor seen = given.isnan().logical_not();
  const Tensor p = detail::on_host(probabilities.detach()).index({seen});
  const Tensor y = given.index({seen});
  if (const Tensor bad = y.index({(y < 0) | (y >= p.size(1)) | (y != y.floor())});
      bad.numel() > 0) {
    detail::refuse(where, ": a label of ", c10::str(bad[0].item<double>()),
                   " is not a class from 0 to ", p.size(1) - 1);
  }
  if (!((p >= 0).all(1) & ((p.sum(1) - 1).abs() < 0.02)).all().item<bool>()) {
    detail::refuse(where,
                   ": a row's probabilities are negative or do not add up to 1; if they are "
                   "logits, take their softmax");
  }
  const Tensor truth = p.gather(1, y.to(torch::kLong).unsqueeze(1)).squeeze(1);
  const auto [confidence, guess] = p.max(1);
  const Tensor right = (guess == y).to(torch::kFloat64);
  const auto bins = std::ssize(gaps_);
  const Tensor bin = (confidence * bins).to(torch::kLong).clamp_max(bins - 1);
  torch::from_blob(gaps_.data(), {bins}, torch::kFloat64).index_add_(0, bin, right - confidence);
  sums_.rows += y.size(0);
  sums_.accuracy += right.sum().item<double>();
  sums_.nll -= truth.clamp_min(1e-300).log().sum().item<double>();
  sums_.brier += (p.square().sum(1) - 2 * truth + 1).sum().item<double>();
}

ClassificationMetrics ClassificationScorer::metrics() const {
  if (sums_.rows == 0) detail::refuse("gvi::classification_metrics: every label is missing");
  const auto rows = static_cast<double>(sums_.rows);
  double gap = 0;
  for (const double each : gaps_) gap += std::abs(each);
  return {.rows = sums_.rows,
          .accuracy = sums_.accuracy / rows,
          .nll = sums_.nll / rows,
          .brier = sums_.brier / rows,
          .ece = gap / rows};
}

ClassificationMetrics classification_metrics(const Tensor& probabilities, const Tensor& labels) {
  ClassificationScorer scorer;
  scorer.add(probabilities, labels);
  return scorer.metrics();
}

}  // namespace gvi
