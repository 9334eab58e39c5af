#pragma once

#include "prepare/dataset.hpp"

namespace gvi::detail {

// `settings` must be resolved.

/// Whether the loss or the likelihood bounds the pull of a wild target.
bool claims_robustness(const Settings& settings);

/// Whether a wild input is taken for a missing one.
bool tames_inputs(const Dataset& data, const Settings& settings);

Overview overview_of(const Dataset& data, const Settings& settings);

/// Names the wild cells: as warnings if they will decide the fit, and else with what became of
/// them.
void report_wild_cells(const Dataset& data, const Overview& whole, const Settings& settings,
                       const RunOptions& run);

/// `whole` supplies the scaling and the extent.
Features features_of(const Dataset& data, const Overview& whole, const Settings& settings);

}  // namespace gvi::detail
