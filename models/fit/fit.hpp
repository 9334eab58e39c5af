#pragma once

#include "model/state.hpp"

/// From a prepared table to a model. `settings` must be those that it was prepared with.
namespace gvi::detail {

/// This rank's shard of a file.
PreparedTable prepare_shard(const std::filesystem::path& file, const ReadOptions& read,
                            const EncodingOptions& columns, const Settings& settings,
                            const RunOptions& run, int rules);

/// The whole fit. A `calibration` that is already known saves the cross-validation.
Model fit_model(const PreparedTable& table, const Settings& settings, const RunOptions& run,
                const Tensor& calibration = {});
/// The first settings' fit, with the others' as its partners. They must be resolved.
Model fit_with_partners(const Dataset& data, const std::vector<Settings>& all,
                        const RunOptions& run, const Tensor& calibration = {});
/// The members alone: no calibration and no discounted rows.
ModelState fit_members(const PreparedTable& table, const Settings& settings, const RunOptions& run);
/// The plan that fit_members would follow.
Plan plan_members(const PreparedTable& table, const Settings& settings, const RunOptions& run);

/// Names the wild cells: as warnings if they will decide the fit, and else with what became of
/// them.
void report_wild_cells(const PreparedTable& table, const Settings& settings, const RunOptions& run);
/// Lists the rows that the fit discounted, and warns if its predictions do not meet the rest.
void review_model(ModelState& state, const PreparedTable& table, const RunOptions& run);

}  // namespace gvi::detail
