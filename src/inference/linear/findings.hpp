#pragma once

#include "gvi/train/deterministic.hpp"
#include "inference/linear/penalty.hpp"

/// Coefficients that the data leave to the prior.
namespace gvi::detail {

std::optional<Message> find_collinear(const Design& design, const DeterministicOptions& options);

/// For classes and counts: inputs whose coefficients would grow without end but for a weak prior.
std::optional<Message> find_separating(const Design& design, const Penalty& penalty,
                                       const Estimate& estimate,
                                       const DeterministicOptions& options);

/// Inputs that are mostly one value, as a spline's basis is, and of which a robust loss has written
/// off nearly all else. `pull` is each row's curvature.
std::optional<Message> find_unsupported(const Design& design, const Tensor& pull,
                                        const DeterministicOptions& options);

}  // namespace gvi::detail
