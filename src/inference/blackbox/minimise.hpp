#pragma once

#include "gvi/blackbox/fit.hpp"
#include "inference/blackbox/problem.hpp"
#include "inference/problem/locate.hpp"

namespace gvi::detail {

/// One step's draws, with what the objectives need of them.
struct Draws {
  const BlackBoxModel& model;
  const Evaluator* evaluator;  // if it has a tape, and the batch is all the rows
  const RandomTensor& block;
  const Data& batch;
  std::int64_t count;
  double rows;  // in all

  Tensor sample() const { return block->sample(count); }
  Tensor losses(const Tensor& theta) const { return detail::losses_of(model, theta, batch); }
  /// Each draw's mean over the rows.
  Tensor mean_loss(const Tensor& theta) const {
    return evaluator != nullptr ? evaluator->differentiable(Evaluator::Part::loss, theta) / rows
                                : losses(theta).mean(1);
  }
  Tensor log_q(const Tensor& theta) const {
    return block->family()->log_density(theta.unsqueeze(1)).sum({1, 2});
  }
  Tensor log_prior_over_q(const Tensor& theta) const {
    return block->prior()->log_density(theta.unsqueeze(1)).sum({1, 2}) - log_q(theta);
  }
  Tensor log_r(const Tensor& theta) const {
    return log_prior_over_q(theta) - rows * mean_loss(theta);
  }
};

struct BlackBoxObjective {
  std::function<Terms(const Draws&)> terms;
  Divergence divergence = {};       // if it is GVI's
  std::optional<Place> place = {};  // if it is known, and then there is no test of convergence
  std::int64_t draws = 16;          // by default
};

/// Finds the posterior's place, and trains until the objective is level there.
BlackBoxFit minimise(const BlackBoxModel& model, const Data& data, const BlackBoxOptions& options,
                     const BlackBoxObjective& objective);

/// The same, for any algorithm.
std::unique_ptr<Problem> problem_of(const BlackBoxModel& model, const Data& data,
                                    const BlackBoxOptions& options,
                                    const BlackBoxObjective& objective);

}  // namespace gvi::detail
