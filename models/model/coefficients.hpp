#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/state.hpp"

/// The posterior of the mean and linear models, in the data's own units.
namespace gvi::detail {

constexpr std::int64_t most_coefficients = 1000;

/// The input from which each column of categories is measured.
std::vector<std::int64_t> first_levels(const Encoding& encoding);

/// How many there are; 0 if the model has none that can be read, or is a mixed one.
std::int64_t coefficient_count(const ModelState& state);

/// ModelState::exact, given the fitted noise and the scaled rows; undefined unless the model is
/// conjugate.
Tensor exact_coefficients(const ModelState& state, const Data& rows, const Tensor& weights,
                          const Cluster& cluster);

/// Keeps what the deterministic algorithm says of the intervals that it has just made.
void record_intervals(ModelState& state, const FitSummary& summary);

Tensor draw_coefficients(const ModelState& state, std::int64_t draws, std::uint64_t seed);

/// A list with each one's name and figures; docs/models.md describes them.
nlohmann::ordered_json describe_coefficients(const ModelState& state);

}  // namespace gvi::detail
