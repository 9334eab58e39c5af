#pragma once

#include "model/state.hpp"

/// A table model under the unrestricted family, and what its learned scales say.
namespace gvi::detail {

/// Gives the member as many draws as the settings call for, with arbitrary values.
void make_room_for_draws(Member& member, const Settings& settings);

/// Each input column's share of the variance that the prior's learned scales give the first layer,
/// largest first. It is empty unless that layer's prior is learned.
std::vector<std::pair<std::string, double>> column_relevance(const ModelState& state);

}  // namespace gvi::detail
