#pragma once

#include "model/state.hpp"
#include "prepare/dataset.hpp"

namespace gvi::detail {

/// Gives `member` the posterior of a formula's mixed model, on scaled rows: the exact algorithm's
/// Gaussian, or the draws of chains that start from it.
FitSummary solve_mixed(Member& member, const ModelState& state, const Data& rows,
                       const Dataset& data, const Loss& loss, const RunControl& control);

}  // namespace gvi::detail
