#pragma once

#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {

/// A natural step for a full-covariance Gaussian, from the gradients that its parameters hold now.
/// With S = L L' and J the objective over its stiffness, a step of size r is
///
///     S^-1 += 2 r ∂J/∂S          mean -= r S ∂J/∂mean, with the new S.
///
/// L' (2 ∂J/∂S) L has the lower triangle of L' ∂J/∂L, so only the step itself is ever inverted.
class FullCovarianceStep {
 public:
  /// `stiffness` is the divergence's; under KL, its weight over the rows.
  FullCovarianceStep(const GaussianFamily& q, const Tensor& stiffness)
      : q_(&q), mean_(q.location.to(torch::kFloat64, false, /*copy=*/true)) {
    const Tensor scales = (0.5 * q.log_variance.to(torch::kFloat64)).exp();
    factor_ = (q.mixing * scales.unsqueeze(1)).tril_();
    factor_.diagonal(0, 1, 2).copy_(scales);
    const Tensor lower =
        factor_.mT().bmm(q.mixing.grad() / (scales * stiffness).unsqueeze(1)).tril_(-1);
    curvature_ = lower + lower.mT();
    curvature_.diagonal(0, 1, 2).copy_(2 * q.log_variance.grad() / stiffness);
    slope_ = (q.location.grad() / stiffness).to(torch::kFloat64).unsqueeze(2);
    if (!(curvature_.sum() + slope_.sum()).isfinite().item<bool>())
      throw NumericalError("a posterior's gradient is not finite");
  }

  /// Sets the family to a step of this size, at most 1, from where it stood at first. A group takes
  /// a shorter one if its precision would leave the positive definite cone, or come near to that.
  void take(double size) const {
    // Reversed, so that the Cholesky factor of the precision gives a lower one of the covariance.
    const Tensor reversed = curvature_.flip({1, 2});
    Tensor sizes = mean_.new_full({mean_.size(0), 1, 1}, size);
    const auto factorised = [&](const Tensor& diagonal) {
      const Tensor precision = sizes * reversed;
      precision.diagonal(0, 1, 2).add_(diagonal.squeeze(2));
      return torch::linalg_cholesky_ex(precision);
    };
    // Under a convex loss, no direction keeps less than 1 - size of its precision. Half of that
    // must stay.
    const bool is_short = size * reversed.flatten(1).norm(2, 1).max().item<double>() < 0.5;
    while (!is_short) {
      const Tensor fails = std::get<1>(factorised((1 + sizes) / 2)).view({-1, 1, 1}) != 0;
      if (!fails.any().item<bool>()) break;
      sizes = torch::where(fails, sizes / 2, sizes);
    }
    const Tensor root = std::get<0>(factorised(torch::ones_like(sizes))).flip({1, 2}).mT();
    const Tensor factor =
        torch::linalg_solve_triangular(root, factor_, /*upper=*/false, /*left=*/false);
    const Tensor scales = factor.diagonal(0, 1, 2);
    Tensor move = (sizes * factor.bmm(factor.mT().bmm(slope_))).squeeze(2);
    if (size < 1) {  // a Newton step on one batch can overshoot wildly
      const Tensor reach = (3 * scales.amax(1, true)).clamp_min(1);
      move = move / (move.abs().amax(1, true) / reach).clamp_min(1);
    }
    q_->location.copy_(mean_ - move);
    q_->log_variance.copy_(2 * scales.log());
    q_->mixing.copy_((factor / scales.unsqueeze(1)).tril_(-1));
  }

 private:
  const GaussianFamily* q_;
  Tensor mean_;
  Tensor factor_;     // L, where the covariance is L L'
  Tensor curvature_;  // the step in the precision, in coordinates where the covariance is I
  Tensor slope_;      // in the mean
};

}  // namespace gvi::detail
