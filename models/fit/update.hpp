#pragma once

#include "model/state.hpp"

/// A fit whose prior is an earlier model's posterior.
namespace gvi::detail {

/// `settings`, with the earlier model's scaling, and its likelihood in place of "auto".
Settings settings_after(Settings settings, const RunOptions& run);
/// An update's rows belong together as the earlier model's did.
EncodingOptions columns_after(EncodingOptions columns, const RunOptions& run);

/// Takes over the earlier model's scaling, and refuses another shape or other columns.
void adopt_prior_model(ModelState& state, const ModelState& earlier);

/// The inducing points that each GP layer needs for the new rows `x`, which are scaled.
std::int64_t points_to_add(const ModelState& earlier, const Tensor& x);

/// A member that starts at an earlier one's posterior, and has it as its prior.
Member continue_from(const ModelState& state, const ModelState& model, std::int64_t member_number,
                     const Tensor& x);

}  // namespace gvi::detail
