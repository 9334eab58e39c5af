#pragma once

#include <cmath>
#include <optional>

#include "gvi/piece.hpp"

/// Exact answers, against which approximate ones are tested.
namespace gvi::oracle {

struct MeanModel {
  double prior_mean = 0;
  double prior_precision = 1;                 // 0 is the flat prior
  std::optional<double> noise_variance = {};  // if unknown, Σ(y - ȳ)² / n is plugged in
  double loss_weight = 1;
};

/// The posterior of μ given y ~ N(μ, noise variance), under a Gaussian prior.
class GaussianMean {
 public:
  explicit GaussianMean(const Tensor& y, const MeanModel& model = {});

  double noise_variance() const { return noise_variance_; }
  /// The prior's precision plus weight · n / noise variance.
  double precision() const {
    return model_.prior_precision + model_.loss_weight * count_ / noise_variance_;
  }
  double variance() const { return 1 / precision(); }
  double standard_error() const { return std::sqrt(variance()); }
  /// The weight of the prior's mean in mean(); ȳ has the rest.
  double shrinkage() const { return model_.prior_precision / precision(); }
  double mean() const { return average_ - shrinkage() * (average_ - model_.prior_mean); }
  /// The posterior's mode, which is its mean.
  double map() const { return mean(); }
  std::pair<double, double> credible_interval(double level = 0.95) const;
  /// log ∫ prior · likelihood^weight. The flat prior has none.
  double log_evidence() const;

  /// The summed objective J, with the log loss and KL, at q = N(mean, variance).
  double objective(double mean, double variance) const;
  /// dJ/dmean and dJ/dvariance.
  std::pair<double, double> gradient(double mean, double variance) const;

 private:
  MeanModel model_;
  double count_;
  double average_ = 0;
  double sum_of_squares_ = 0;
  double noise_variance_ = 0;
};

}  // namespace gvi::oracle
