#pragma once

#include "gvi/blackbox/model.hpp"
#include "gvi/train/importance.hpp"

namespace gvi {

/// A posterior that is draws of a black-box model's parameters.
class ParameterDraws : public Posterior {
 public:
  /// `theta` is `[chains, draws, size]`, or `[draws, size]` as from a fitted posterior's sample().
  ParameterDraws(const BlackBoxModel& model, const Tensor& theta);
  explicit ParameterDraws(Posterior draws) : Posterior(std::move(draws)) {}
};

/// Each row's log density, `[chains, draws, rows]`. Unless the model gives its own, that is minus
/// the row's loss, so a loss must keep its constants if different kinds are to be compared.
Tensor log_densities(const BlackBoxModel& model, const Data& data, const ParameterDraws& draws);

/// Scores those by leaving each row out of the posterior that the draws are from.
LeaveOneOut leave_one_out(const BlackBoxModel& model, const Data& data,
                          const ParameterDraws& draws);

}  // namespace gvi
