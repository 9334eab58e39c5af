#pragma once

#include <optional>
#include <vector>

#include "gvi/nn/linear.hpp"
#include "gvi/objective.hpp"

/// The kernels as autograd nodes, one for each part of a step. Each declines, with an empty result,
/// what it has no kernel for. They have first derivatives only.
namespace gvi::fused {

/// The weighted mean loss.
Tensor loss(const Loss& loss, const Latent& output, const Tensor& y,
            const ObjectiveOptions& options);

/// The weighted divergence over rows. It also declines a value that is not finite, so that the
/// plain path can say why.
Tensor divergence(const std::vector<ObjectiveImpl::Block>& blocks, const ObjectiveOptions& options);

/// The moments of Linear-ReLU-Linear for inputs [draws, rows, inputs].
std::optional<Latent> tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                           const Tensor& h);

/// A GP layer's mean, and its variance less the prior's, both [rows, outputs]. `cross` is Kxz and
/// `root` is chol(Kzz).
std::optional<detail::Activation> conditional(const Tensor& cross, const Tensor& root,
                                              const Gaussian& q);

/// Throws if a backward pass is itself being recorded.
inline void refuse_second_derivatives() {
  TORCH_CHECK(
      !torch::GradMode::is_enabled(),
      "gvi: the fused kernels have no second derivatives; set fused = false in the options");
}

}  // namespace gvi::fused
