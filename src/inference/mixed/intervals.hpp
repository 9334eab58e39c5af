#pragma once

#include "inference/linear/jackknife.hpp"
#include "inference/mixed/problem.hpp"

/// Whether the intervals of a solved mixed model's coefficients can be believed.
namespace gvi::detail {

std::optional<Message> find_separating(const MixedProblem& problem);

/// With no group terms, the model is linear but for its offset, so the jackknife's covariance can
/// replace that of `own`. The summary then has the `posterior_sd` and the `degrees_of_freedom`.
void use_jackknife(const MixedProblem& problem, const LinearOptimum& optimum, MixedPosterior& own,
                   FitSummary& summary);

}  // namespace gvi::detail
