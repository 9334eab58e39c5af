#pragma once

#include <array>
#include <cstdint>

#include "gvi/likelihood/predictive.hpp"

namespace gvi {

/// Means over the observed targets, in their own units. `nll` is per row, jointly over its targets.
/// For successes out of trials, and for censored times, the others are NaN.
struct RegressionMetrics {
  std::int64_t rows = 0;  // those with an observed target
  double rmse = 0;
  double mae = 0;
  double nll = 0;
  double crps = 0;
  double coverage = 0;  // the share of targets inside the central interval
  double interval_width = 0;
};

struct ClassificationMetrics {
  std::int64_t rows = 0;
  double accuracy = 0;
  double nll = 0;
  double brier = 0;  // the squared distance from the one-hot label, from 0 to 2
  double ece = 0;    // expected calibration error of the top class, in 15 equal bins
};

/// Scores rows a chunk at a time, in memory that does not grow with them.
class RegressionScorer {
 public:
  explicit RegressionScorer(double level = 0.95) : level_(level) {}
  void add(const Predictive& predictive, const Tensor& y);
  RegressionMetrics metrics() const;

 private:
  double level_;
  RegressionMetrics sums_;
  double cells_ = 0;
};

/// The same for classes.
class ClassificationScorer {
 public:
  /// `probabilities` is `[rows, classes]`, and `labels` holds class indices, or NaN.
  void add(const Tensor& probabilities, const Tensor& labels);
  ClassificationMetrics metrics() const;

 private:
  ClassificationMetrics sums_;
  std::array<double, 15> gaps_{};  // accuracy less confidence, summed in each bin
};

RegressionMetrics regression_metrics(const Predictive& predictive, const Tensor& y,
                                     double level = 0.95);

/// `probabilities` is `[rows, classes]`, and `labels` holds class indices, or NaN.
ClassificationMetrics classification_metrics(const Tensor& probabilities, const Tensor& labels);
inline ClassificationMetrics classification_metrics(const Predictive& predictive,
                                                    const Tensor& labels) {
  return classification_metrics(predictive.probabilities(), labels);
}

}  // namespace gvi
