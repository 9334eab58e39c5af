#pragma once

#include "gvi/train/deterministic.hpp"
#include "inference/linear/design.hpp"

/// Coefficients that the data leave to the prior.
namespace gvi::detail {

std::optional<Message> find_collinear(const Design& design, const DeterministicOptions& options);

/// Inputs whose coefficients would grow without end but for a weak prior. `to_inputs` gives those
/// from the coordinates of the posterior's `factor`, and of the prior's `pull` on its mean.
std::optional<Message> find_separating(const Tensor& to_inputs, const Tensor& factor,
                                       const Tensor& pull, const std::vector<std::string>& names);

/// Inputs that are mostly one value, as a spline's basis is, and of which a robust loss has written
/// off nearly all else. `pull` is each row's curvature.
std::optional<Message> find_unsupported(const Design& design, const Tensor& pull,
                                        const DeterministicOptions& options);

}  // namespace gvi::detail
