#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/state.hpp"

/// The columns of a table of estimates: the mean, the sd, a 95% interval, and each sign's chance.
namespace gvi::detail {

/// From `[draws, estimates]`.
NamedTensors figures_of_draws(const Tensor& draws);
/// Under Student's t, or with `freedom` of 0 under a normal.
NamedTensors figures_of(const Tensor& mean, const Tensor& sd, std::int64_t freedom);

/// What the exponential of a coefficient is a ratio of: "odds", "rate", "time", or nothing.
std::string ratio_of(const Settings& settings);
/// Adds those ratios, if there are any.
void add_ratios(NamedTensors& figures, const Settings& settings);

/// Gives each of `entries`, which is a list of objects, its figures.
Json with_figures(Json entries, const NamedTensors& figures);

}  // namespace gvi::detail
