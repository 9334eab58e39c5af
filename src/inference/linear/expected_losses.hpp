#pragma once

#include "gvi/loss/loss.hpp"
#include "inference/predict/target_kind.hpp"

namespace gvi::detail {

/// Each row's outputs under a Gaussian posterior.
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

/// The expected loss of rows whose outputs are Gaussian, by closed form or quadrature. It knows no
/// particular loss. The "noise" is all of the loss's own parameters, which are point estimates.
class ExpectedLosses {
 public:
  /// It takes `chunk` rows at a time.
  ExpectedLosses(const Loss& loss, const Tensor& y, const Tensor& row_weights, double weight,
                 std::int64_t chunk);

  /// The weighted sum. Totals compare exactly if they share `like`, which chooses the quadrature.
  /// For a loss that has only slopes, it is the sum at `like` plus their integral from there.
  double total(const OutputMoments& at, const OutputMoments& like) const;
  RowSlopes slopes(const OutputMoments& at) const;
  /// Roughly the value of output `k` that suits each row, for a start.
  Tensor linked(std::int64_t k) const;
  /// For trimmed squares, which would cling to censored rows that share a bound, this scatters
  /// them.
  Tensor untied(const Tensor& linked) const;

  const Loss& loss() const { return loss_; }
  /// Whether some rows can be fitted better and better without end, as censored ones can.
  bool can_separate() const { return kind.discrete || has_compound_rows(loss_->likelihood()); }

  Tensor noise() const;
  void set_noise(const Tensor& values) const;
  /// Sets the noise's variance, `[targets]`, if it is learned.
  void set_variance(const Tensor& variance) const;
  bool is_at_noise_floor() const;
  /// Each row's slope in the noise, `[rows, parameters]`.
  Tensor noise_slopes(const OutputMoments& at) const;
  /// Takes a Newton step in the noise, `stride` times over, and returns the fall in the total.
  double improve_noise(const OutputMoments& at, double stride) const;

  /// The step of finite differences in the noise.
  static constexpr double nudge = 1e-3;

  TargetKind kind;
  bool drops_first;           // whether the first of the loss's outputs is held at 0
  std::int64_t outputs;       // the others
  bool only_slopes;           // see has_only_slopes()
  double loss_weight;         // over the divergence's
  Tensor weights;             // [rows], times that
  double least_variance = 0;  // of learned noise, beside the likelihood's own floor

 private:
  Tensor expected(const Tensor& mean, const Tensor& covariance, const Tensor& y,
                  const Tensor& like) const;
  double sum(const OutputMoments& at, const OutputMoments& like) const;
  void project() const;

  Loss loss_;
  Tensor y_;
  NamedTensors noise_;
  bool has_closed_form_ = false;
  std::int64_t chunk_;
};

}  // namespace gvi::detail
