#pragma once

#include "gvi/gp/kernel.hpp"
#include "gvi/gp/layer.hpp"

// Exact posteriors of linear and Gaussian process regression. Everything here is float64.
namespace gvi::oracle {

struct RegressionModel {
  double noise_variance = 1;
  Tensor prior_mean = {};       // [inputs]; 0 if undefined
  Tensor prior_precision = {};  // [inputs, inputs]; the identity if undefined
  double loss_weight = 1;
};

/// The posterior of θ given y ~ N(x θ, noise variance). Add a column of ones for an intercept.
class LinearRegression {
 public:
  LinearRegression(const Tensor& x, const Tensor& y, const RegressionModel& model = {});

  const Tensor& mean() const { return mean_; }
  const Tensor& precision() const { return precision_; }
  Tensor covariance() const { return torch::linalg_cholesky(precision_).cholesky_inverse(); }
  /// What the best mean-field posterior has: one over the precision's diagonal.
  Tensor mean_field_variance() const { return precision_.diagonal().reciprocal(); }
  /// log ∫ prior · likelihood^weight. A singular prior precision has none.
  double log_evidence() const;

 private:
  Tensor mean_;
  Tensor precision_;
  double log_evidence_;
};

/// Exact Gaussian process regression with a zero mean.
class GpRegression {
 public:
  GpRegression(const Kernel& kernel, const Tensor& x, const Tensor& y, double noise_variance);

  /// The latent function's mean and variance at rows `x`, each `[rows]`.
  Tensor mean(const Tensor& x) const { return solve(x).t().mv(whitened_y_); }
  Tensor variance(const Tensor& x) const;
  double log_evidence() const;

  /// The best posterior of a one-output GpLayer that has this kernel, these inducing points and
  /// this jitter (Titsias 2009). With the points at the data, the layer is then the exact GP.
  Gaussian whitened_posterior(const Tensor& inducing, double jitter) const;

 private:
  Tensor solve(const Tensor& x) const;

  Kernel kernel_;
  Tensor x_;
  Tensor y_;
  double noise_variance_;
  Tensor root_;
  Tensor whitened_y_;
};

}  // namespace gvi::oracle
