#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/state.hpp"

/// The posterior of a mixed model, in the data's own units.
namespace gvi::detail {

/// Adds "posterior", "scales", "group_effects" and "unusual_groups"; docs/formulas.md describes
/// them.
void describe_mixed(const ModelState& state, Json& facts);

/// `[draws, coefficients]`, which agree with those intervals.
Tensor draw_fixed_effects(const ModelState& state, std::int64_t draws, std::uint64_t seed);

/// The groups whose rows were mostly discounted, or whose effects are far from the others'.
std::vector<UnusualGroup> find_unusual_groups(const ModelState& state, const Dataset& data);

}  // namespace gvi::detail
