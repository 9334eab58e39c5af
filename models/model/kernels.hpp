#pragma once

#include "model/state.hpp"

/// What a GP's kernel takes from the table.
namespace gvi::detail {

/// The settings' kernel, with each named column turned into the network's inputs that come from it.
std::string numbered_kernel(const ModelState& state);

/// Starts each periodic kernel at the period that was given, in scaled units, or else at the
/// strongest one in the scaled `rows`. Returns what it found.
std::vector<Message> start_periods(const ModelState& state, const Member& member, const Data& rows,
                                   const Cluster& cluster);

}  // namespace gvi::detail
