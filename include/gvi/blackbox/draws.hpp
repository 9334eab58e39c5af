#pragma once

#include "gvi/blackbox/model.hpp"

namespace gvi {

/// A posterior that is draws of a black-box model's parameters.
class ParameterDraws : public Posterior {
 public:
  /// `theta` is `[chains, draws, size]`, or `[draws, size]` as from a fitted posterior's sample().
  ParameterDraws(const BlackBoxModel& model, const Tensor& theta);
  explicit ParameterDraws(Posterior draws) : Posterior(std::move(draws)) {}
};

}  // namespace gvi
