#pragma once

#include "gvi/piece.hpp"

namespace gvi {

/// What a model hands to a loss: draws of its output, with or without a Gaussian around each.
struct Latent {
  /// One draw `[rows]` or `[rows, outputs]`, or several `[draws, rows, outputs]`.
  Latent(const Tensor& values);
  /// `covariance` is shaped like `mean` for independent outputs, or else is
  /// `[draws, rows, outputs, outputs]`.
  Latent(const Tensor& mean, const Tensor& covariance);

  bool correlated() const { return covariance.defined() && covariance.dim() == 4; }
  /// Each output's own variance, shaped like `mean`; undefined if there is no covariance.
  Tensor variance() const { return correlated() ? covariance.diagonal(0, -2, -1) : covariance; }

  /// `count` draws around each mean, in antithetic pairs: `[count * draws, rows, outputs]`. With
  /// no covariance, the mean itself. `same_for_rows` gives every row the same noise.
  Tensor sample(std::int64_t count, bool same_for_rows = false) const;

  Tensor mean;        // [draws, rows, outputs]
  Tensor covariance;  // may be undefined
};

/// Targets, some of which may be missing.
struct Targets {
  /// `y` is `[rows]` or `[rows, targets]`, with NaN for a missing cell.
  Targets(const Tensor& y, const torch::TensorOptions& options);

  /// Sums `cells`, `[..., rows, targets]`, over each row's observed targets.
  Tensor sum(const Tensor& cells) const { return (cells * observed).sum(-1); }

  Tensor values;    // [rows, targets], 0 where missing
  Tensor observed;  // [rows, targets], 1 or 0
};

/// Rows of inputs and targets.
struct Data {
  Tensor x;  // [rows, ...]
  Tensor y;  // [rows] or [rows, targets]
};

}  // namespace gvi
