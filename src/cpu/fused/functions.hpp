#pragma once

#include <optional>
#include <vector>

#include "cpu/fused/covariance.hpp"
#include "gvi/gp/kernel.hpp"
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

/// The same for one large full-covariance block under KL, unweighted.
Tensor full_covariance_kl(const ObjectiveImpl::Block& block);

/// The moments of Linear-ReLU-Linear for inputs [draws, rows, inputs].
std::optional<Latent> tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                           const Tensor& h);

/// A wide mean-field layer's output under fresh draws of its weights, after a ReLU if `rectify`.
/// `h` is [1 or draws, rows, inputs].
Tensor drawn_linear(const BayesLinearImpl& layer, const Tensor& h, std::int64_t draws,
                    bool rectify);

/// A GP layer's mean at rows `x`, and its variance less the prior's, both [rows, outputs]. `z`
/// holds the inducing points, and the family is Gaussian. It takes float64 on the CPU alone, and
/// never declines.
detail::Activation conditional(const Kernel& kernel, const Tensor& x, const Tensor& z,
                               const Factorise& factorise, const Family& family);

/// Throws if a backward pass is itself being recorded.
inline void refuse_second_derivatives() {
  TORCH_CHECK(
      !torch::GradMode::is_enabled(),
      "gvi: the fused kernels have no second derivatives; set fused = false in the options");
}

}  // namespace gvi::fused
