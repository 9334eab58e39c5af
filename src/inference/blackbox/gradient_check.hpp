// Checks of a model that could not be recorded, for the faults that are often the reason.
#pragma once

#include "gvi/message.hpp"
#include "inference/blackbox/evaluator.hpp"

namespace gvi::detail {

/// Whether the energy differs between two calls at `point`, which is `[1, size]`.
bool is_random(const Evaluator& evaluator, const Tensor& point);

/// A warning, if finite differences near the start clearly contradict autograd.
std::optional<Message> check_gradient(const Evaluator& evaluator);

}  // namespace gvi::detail
