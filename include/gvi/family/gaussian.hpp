#pragma once

#include <cstdint>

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
  /// The log of each coordinate's sd given the earlier ones, `[groups, size]`.
  Tensor conditional_log_scale() const;
  /// The sum of conditional_log_scale(), computed more cheaply.
  Tensor half_log_det() const;
  /// The variance of x'θ for each row of `x`, `[rows, size]`, as `[rows, groups]`.
  Tensor variance_along(const Tensor& x) const;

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
