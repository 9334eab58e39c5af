#pragma once

#include "gvi/loss/loss.hpp"

/// What a table model wraps around the loss that it is given.
namespace gvi::detail {

/// The least learned scale, in the scaled targets' units.
constexpr double least_loss_scale = 1e-3;

/// Gives a loss with no likelihood a scale s for each target, as in loss(f / s, y / s) + log s.
/// Without one, the loss's size against the divergence's depends on the targets' units.
/// `log_variance` holds the log of s², and is trained. With `caps`, rows with a vast loss have no
/// pull on s. The gradient is then not that of the values, which a sampler needs.
Loss with_scale(const Loss& loss, const Tensor& log_variance, bool caps);

/// Adds what earlier rows said of a noise's `log_variance`, whose present value was their estimate:
/// their Gaussian log loss as a function of it. `weight` is their number over that of the new rows.
Loss with_memory(const Loss& loss, const Tensor& log_variance, double weight);

}  // namespace gvi::detail
