#pragma once

#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {

/// A natural step for a full-covariance Gaussian, from the gradients that its parameters hold now.
class FullCovarianceStep {
 public:
  /// `stiffness` is the divergence's; under KL, its weight over the rows.
  FullCovarianceStep(const GaussianFamily& q, const Tensor& stiffness);

  /// Sets the family to a step of this size, at most 1, from where it stood at first. A group takes
  /// a shorter one if its precision would leave the positive definite cone, or come near to that.
  void take(double size) const;

 private:
  const GaussianFamily* q_;
  Tensor mean_;
  Tensor factor_;     // L, where the covariance is L L'
  Tensor curvature_;  // the step in the precision, in coordinates where the covariance is I
  Tensor slope_;      // in the mean
};

}  // namespace gvi::detail
