#pragma once

#include "inference/blackbox/problem.hpp"

namespace gvi::detail {

/// Descends from a dozen starts across the prior's range. It warns if one ends in a mode that the
/// draws `theta`, `[count, size]`, have missed, and that holds a fair share of the posterior.
std::optional<Message> find_other_mode(BlackBoxProblem& problem, const Tensor& theta);

}  // namespace gvi::detail
