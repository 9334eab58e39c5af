#pragma once

#include "base/numerics.hpp"
#include "gvi/family/gaussian.hpp"

// Linear algebra on Gaussians. It forms no dense covariance from a diagonal or low-rank one.
namespace gvi::detail {

/// The log of each coordinate's sd given the earlier ones, `[groups, size]`.
Tensor conditional_log_scale(const Gaussian& gaussian);
/// The variance of x'θ for each row of `x`, `[rows, size]`, as `[rows, groups]`.
Tensor variance_along(const Gaussian& gaussian, const Tensor& x);

/// The Cholesky factor, or NaN for a matrix that has none. It never waits for the device.
inline Tensor cholesky_or_nan(const Tensor& matrix) {
  const auto [factor, status] = torch::linalg_cholesky_ex(matrix);
  return factor.masked_fill((status != 0).unsqueeze(-1).unsqueeze(-1), NAN);
}

/// diag(d) + weight * U U' for each group, by the Woodbury identity. That subtracts, so it works
/// in float64.
class LowRankMatrix {
 public:
  LowRankMatrix(const Tensor& diagonal, const Tensor& loadings, double weight)
      : dtype_(diagonal.scalar_type()),
        weight_(weight),
        diagonal_(diagonal.to(torch::kFloat64)),
        scaled_(loadings.to(torch::kFloat64) / diagonal_.unsqueeze(2)),
        root_(cholesky_or_nan(weight * scaled_.mT().bmm(loadings.to(torch::kFloat64)) +
                              torch::eye(loadings.size(2), diagonal_.options()))) {}

  /// [groups]
  Tensor log_det() const {
    return (diagonal_.log().sum(1) + 2 * root_.diagonal(0, 1, 2).log().sum(1)).to(dtype_);
  }

  /// x' M^-1 x for each column of `columns`, [groups, size, count], as [groups, count].
  Tensor inverse_form(const Tensor& columns) const {
    const Tensor x = columns.to(torch::kFloat64);
    const Tensor shared = solve_lower(root_, scaled_.mT().bmm(x));
    return ((x.square() / diagonal_.unsqueeze(2)).sum(1) - weight_ * shared.square().sum(1))
        .to(dtype_);
  }

 private:
  torch::ScalarType dtype_;
  double weight_;
  Tensor diagonal_;
  Tensor scaled_;
  Tensor root_;
};

}  // namespace gvi::detail
