#pragma once

#include "gvi/train/problem.hpp"

namespace gvi::detail {

/// A problem whose outputs are linear in its parameters, as the deterministic algorithm sees it.
struct LinearModel {
  Objective objective;  // over one block, `[inputs + 1, outputs]`, whose last row is the bias
  Tensor x;             // [rows, inputs]
  Tensor y;             // [rows, targets]
  Tensor weights;       // [rows]
  /// Adds the problem's own checks, once the block holds the answer.
  std::function<void(FitSummary&)> review;
};

}  // namespace gvi::detail
