#pragma once

#include "inference/linear/design.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/problem/linear.hpp"

namespace gvi::detail {

/// Each row's outputs under an Estimate.
struct OutputMoments {
  Tensor mean;        // [rows, outputs]
  Tensor covariance;  // [rows, outputs, outputs]
};

/// Each row's expected loss, before any weight, and its derivatives in the row's outputs.
struct RowSlopes {
  Tensor value;      // [rows]
  Tensor slope;      // [rows, outputs]
  Tensor curvature;  // [rows, outputs, outputs]
};

/// A linear model's expected loss, by closed form or quadrature. It knows no particular loss. The
/// "noise" is all of the loss's own parameters, which are point estimates.
class RowLosses {
 public:
  /// Both must outlive it.
  RowLosses(const LinearModel& model, const Design& design);

  OutputMoments moments(const Estimate& estimate) const;
  /// The weighted sum. Totals compare exactly if they share `like`, which chooses the quadrature.
  double total(const OutputMoments& at, const OutputMoments& like) const;
  RowSlopes slopes(const OutputMoments& at) const;
  /// The weighted sums of `[rows, outputs]` slopes and of curvatures, in whitened coordinates.
  Tensor gradient(const Tensor& slope) const;
  Tensor hessian(const Tensor& curvature) const;

  Tensor noise() const;
  void set_noise(const Tensor& values) const;
  /// Sets the noise's variance, `[targets]`, if it is learned.
  void set_variance(const Tensor& variance) const;
  bool is_at_noise_floor() const;
  /// Takes a Newton step in the noise, `stride` times over, and returns the fall in the total.
  double improve_noise(const OutputMoments& at, double stride) const;

  /// The step of finite differences in the noise.
  static constexpr double nudge = 1e-3;

  TargetKind kind;
  bool drops_first;           // whether the first of the loss's outputs is held at 0
  std::int64_t outputs;       // the others
  double loss_weight;         // over the divergence's
  Tensor weights;             // [rows], times that
  double least_variance = 0;  // of learned noise, beside the likelihood's own floor

 private:
  Tensor expected(const Tensor& mean, const Tensor& covariance, const Tensor& y,
                  const Tensor& like) const;
  double sum(const OutputMoments& at, const OutputMoments& like) const;
  void project() const;

  const LinearModel& model_;
  const Design& design_;
  Loss loss_;
  NamedTensors noise_;
  bool has_closed_form_ = false;
  std::int64_t chunk_;
};

}  // namespace gvi::detail
