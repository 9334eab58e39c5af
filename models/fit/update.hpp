#pragma once

#include "model/state.hpp"

/// A fit whose prior is an earlier model's posterior.
namespace gvi::detail {

/// Whether that was sampled, so that its rows are replayed.
bool replays(const RunOptions& run);

/// Its formula, or null.
inline std::shared_ptr<const Formula> earlier_formula(const RunOptions& run) {
  return run.prior_from != nullptr ? ModelState::of(*run.prior_from).formula : nullptr;
}

/// `settings`, with what the earlier model settles.
Settings settings_after(Settings settings, const RunOptions& run);
/// The columns as the chosen network needs them. An update's rows belong together as the earlier
/// jackknife's did.
EncodingOptions columns_for(EncodingOptions columns, const Settings& settings,
                            const RunOptions& run, int rules = newest_format_version);
/// Warns if many of the new rows are in categories that the earlier model lacks.
void report_new_categories(const Dataset& data, const RunOptions& run);
/// For an update of a sampled model: adds rows like its own, and either settles how its draws go
/// on, or makes the run a fresh fit.
void replay_earlier_rows(Dataset& data, Settings& settings, RunOptions& run, bool may_go_on = true);

/// Takes over the earlier model's scaling, and refuses another shape or other columns.
void adopt_prior_model(ModelState& state, const ModelState& earlier);

/// The inducing points that each GP layer needs for the new rows `x`, which are scaled.
std::int64_t points_to_add(const ModelState& earlier, const Tensor& x);

/// A member that starts at an earlier one's posterior, and has it as its prior.
Member continue_from(const ModelState& state, const ModelState& model, std::int64_t member_number,
                     const Tensor& x);

}  // namespace gvi::detail
