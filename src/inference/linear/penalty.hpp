#pragma once

#include "inference/linear/row_losses.hpp"

namespace gvi::detail {

/// A move from an Estimate, in the coordinates in which that is a standard normal.
struct NewtonStep {
  Tensor shift;       // of the mean
  Tensor precisions;  // the new covariance's inverse has these eigenvalues,
  Tensor axes;        // along these columns

  /// About twice what it takes off the objective.
  double size() const;
  /// A share of it, which mixes the two precisions.
  Estimate from(const Estimate& start, double share) const;
};

/// The prior's side of a linear model's objective, in whitened coordinates.
class Penalty {
 public:
  /// With `wants_weak`, the model's own prior is replaced. The first three must outlive it.
  Penalty(const LinearModel& model, const Design& design, const RowLosses& losses, bool wants_weak);

  /// Both of these take KL in place of the model's divergence if `as_kl`.
  double value(const Estimate& estimate, bool as_kl) const;
  /// To the optimum under a quadratic loss that has this gradient and Hessian at the mean.
  NewtonStep step(const Estimate& estimate, const Tensor& gradient, const Tensor& hessian,
                  bool as_kl) const;

  /// How many of the coordinates the data pin down.
  double pinned(const Estimate& estimate) const;
  /// For a learned scale: sets it, or gives the next guess at the one that suits the data best.
  void set_scale(double scale);
  double better_scale(const Estimate& estimate, double scale) const;

  bool is_kl;
  bool is_update;  // whether the prior is an earlier posterior
  bool is_weak;
  bool learns_scale = false;
  double unit = 1;  // the targets' sd, if they are numbers
  Tensor mean;
  Tensor precision;

 private:
  void take_given(const RandomTensor& block);
  void make_weak();
  Tensor divergence_of(const Estimate& estimate) const;

  const Design& design_;
  const RowLosses& losses_;
  Divergence divergence_;
  Gaussian given_;
};

}  // namespace gvi::detail
