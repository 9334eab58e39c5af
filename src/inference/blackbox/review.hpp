#pragma once

#include "gvi/blackbox/fit.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "inference/blackbox/problem.hpp"

namespace gvi::detail {

/// NUTS's draws of one part of a model, `[chains, draws, size]`, with no checks and no messages. It
/// is undefined if the sampler cannot start.
Tensor quiet_draws(const std::shared_ptr<const Evaluator>& evaluator, Evaluator::Part part,
                   const NutsOptions& options);

struct ReviewOptions {
  bool is_kl;         // whether the fit aims at the density of the energy
  bool has_gradient;  // whether the loss has one
  bool may_sample;    // whether a sampler's second opinion is cheap enough
};

/// Gives a fit its draws, corrected where they can be, and warns if it is not to be trusted.
void review_fit(BlackBoxProblem& problem, BlackBoxFit& fit, const ReviewOptions& options);

}  // namespace gvi::detail
