#include "gvi/oracle/conjugate.hpp"

#include <numbers>

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi::oracle {

GaussianMean::GaussianMean(const Tensor& y, const MeanModel& model)
    : model_(model), count_(static_cast<double>(y.numel())) {
  constexpr const char* where = "gvi::oracle::GaussianMean";
  if (y.numel() == 0 || !y.isfinite().all().item<bool>()) {
    detail::refuse(where, ": y must hold one value or more, all finite");
  }
  detail::require(model.prior_precision >= 0 && std::isfinite(model.prior_precision), where,
                  "prior_precision", model.prior_precision, "finite and at least 0");
  detail::require(std::isfinite(model.prior_mean), where, "prior_mean", model.prior_mean, "finite");
  detail::positive(where, "loss_weight", model.loss_weight);
  const Tensor values = y.to(torch::kFloat64);
  average_ = values.mean().item<double>();
  sum_of_squares_ = (values - average_).square().sum().item<double>();
  noise_variance_ =
      detail::positive(where, model.noise_variance ? "noise_variance" : "the plug-in variance",
                       model.noise_variance.value_or(sum_of_squares_ / count_));
}

std::pair<double, double> GaussianMean::credible_interval(double level) const {
  detail::probability("gvi::oracle::GaussianMean::credible_interval", "level", level);
  const double half = detail::normal_quantile((1 + level) / 2) * standard_error();
  return {mean() - half, mean() + half};
}

double GaussianMean::log_evidence() const {
  detail::positive("gvi::oracle::GaussianMean::log_evidence", "prior_precision",
                   model_.prior_precision);
  const double gap = average_ - model_.prior_mean;
  const double fit =
      count_ * std::log(2 * std::numbers::pi * noise_variance_) + sum_of_squares_ / noise_variance_;
  return 0.5 * (std::log(shrinkage()) - model_.loss_weight * fit -
                model_.prior_precision * (1 - shrinkage()) * gap * gap);
}

double GaussianMean::objective(double mean, double variance) const {
  const double ratio =
      detail::positive("gvi::oracle::GaussianMean::objective", "variance", variance) * precision();
  const double gap = mean - this->mean();
  return 0.5 * (ratio - 1 - std::log(ratio) + precision() * gap * gap) - log_evidence();
}

std::pair<double, double> GaussianMean::gradient(double mean, double variance) const {
  detail::positive("gvi::oracle::GaussianMean::gradient", "variance", variance);
  return {precision() * (mean - this->mean()), (precision() - 1 / variance) / 2};
}

}  // namespace gvi::oracle
