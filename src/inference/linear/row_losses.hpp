#pragma once

#include "inference/linear/design.hpp"
#include "inference/linear/expected_losses.hpp"
#include "inference/problem/linear.hpp"

namespace gvi::detail {

/// A linear model's expected loss, as a function of its whitened coordinates.
class RowLosses : public ExpectedLosses {
 public:
  /// The design must outlive it.
  RowLosses(const LinearModel& model, const Design& design);
  RowLosses(const ExpectedLosses& losses, const Design& design);

  OutputMoments moments(const Estimate& estimate) const;
  /// The weighted sums of `[rows, outputs]` slopes and of curvatures, in whitened coordinates.
  Tensor gradient(const Tensor& slope) const;
  Tensor hessian(const Tensor& curvature) const;

 private:
  const Design& design_;
  std::int64_t stride_;  // rows at a time
};

}  // namespace gvi::detail
