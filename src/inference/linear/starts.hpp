#pragma once

#include "inference/linear/design.hpp"

/// Fits of one column of targets, from which Newton's steps start.
namespace gvi::detail {

struct PlainFit {
  Tensor coefficients;  // whitened, [size]
  double variance;      // of the residuals
};

/// `weights` must be those that the design was whitened with.
PlainFit least_squares(const Design& design, const Tensor& y, const Tensor& weights);

/// Least trimmed squares (Rousseeuw and Van Driessen 2006), which nearly half of the rows cannot
/// move. It searches among the rows that are listed, and draws from the open RandomScope.
PlainFit least_trimmed_squares(const Design& design, const Tensor& y, const Tensor& rows);

}  // namespace gvi::detail
