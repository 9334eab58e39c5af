#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/state.hpp"

/// The posterior of the mean and linear models, in the data's own units.
namespace gvi::detail {

/// How many there are; 0 if the model has none that can be read.
std::int64_t coefficient_count(const ModelState& state);

/// ModelState::exact, given the fitted noise and the scaled rows; undefined unless the model is
/// conjugate.
Tensor exact_coefficients(const ModelState& state, const Data& rows, const Tensor& weights,
                          const Cluster& cluster);

/// A list of each one's name, mean, sd and 95% interval, and of what `exact` says.
nlohmann::ordered_json describe_coefficients(const ModelState& state);

}  // namespace gvi::detail
