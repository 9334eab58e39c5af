#pragma once

#include "gvi/piece.hpp"

namespace gvi::detail {

/// The covariance that a group term's effects share, or a smooth's coefficients. It is a point
/// estimate under the prior |covariance|^(power / 2) exp(-trace / (2 bound²)), which keeps each sd
/// off 0 and each correlation off 1 (after Chung et al. 2015).
struct LearnedCovariance {
  static constexpr double power = 0.5;

  LearnedCovariance(std::int64_t width, bool is_correlated, double sd, double bound);

  Tensor precision() const { return factor.cholesky_inverse(); }
  /// Takes a step, given the posterior's `means`, `[levels, width]`, and `covariances`,
  /// `[levels, width, width]`. Returns about how many of its own variances it has moved.
  double improve(const Tensor& means, const Tensor& covariances);
  /// For each level, the share of the prior's variance that the data have taken away.
  Tensor pinned(const Tensor& covariances) const;

  bool is_correlated;
  double bound;
  Tensor factor;     // lower triangular
  Tensor last_step;  // [width, width], before its stride
  Tensor stride;     // a scalar
};

}  // namespace gvi::detail
