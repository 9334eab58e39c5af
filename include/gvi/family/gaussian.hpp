#pragma once

#include "gvi/piece.hpp"

namespace gvi {

/// Independent Gaussian vectors, one per group. The covariance is diagonal, `factor factor'`, or
/// diagonal plus `loadings loadings'`.
struct Gaussian {
  /// `mean` is `[size]` or `[groups, size]`, and `covariance` has one more dimension.
  static Gaussian from_covariance(const Tensor& mean, const Tensor& covariance);

  bool diagonal() const { return !factor.defined() && !loadings.defined(); }

  /// Marginal variances, `[groups, size]`.
  Tensor variance() const;
  /// `[groups, size, size]`. Like cholesky(), it refuses more than `dense_limit` coordinates.
  Tensor covariance() const;
  Tensor cholesky() const;
  /// Half the log determinant of the covariance, summed over groups.
  Tensor half_log_det() const;

  /// `[count, groups, size]`, differentiable.
  Tensor sample(std::int64_t count) const;
  /// `[count, groups, size]` if diagonal, else `[count, groups, 1]`.
  Tensor log_density(const Tensor& x) const;

  Gaussian to(torch::ScalarType dtype) const;
  /// The same variable in coordinates where `reference` is N(0, I).
  Gaussian standardised(const Gaussian& reference) const;

  static constexpr std::int64_t dense_limit = 4096;

  Tensor mean;         // [groups, size]
  Tensor log_scale;    // [groups, size]: the log of the diagonal part's sd, or of factor's diagonal
  Tensor factor = {};  // [groups, size, size], lower triangular
  Tensor loadings = {};  // [groups, size, rank]
};

}  // namespace gvi
