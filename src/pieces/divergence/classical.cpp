#include "gvi/divergence/classical.hpp"

#include <torch/autograd.h>

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {
namespace {

Tensor estimate_fisher(const Pair& pair) {
  const bool differentiable = torch::GradMode::is_enabled();
  Tensor x = pair.draws();
  const torch::AutoGradMode grad_mode(true);
  if (!x.requires_grad()) x = x.detach().requires_grad_();
  const Tensor log_ratio =
      pair.posterior().log_density(x).sum() - pair.prior().log_density(x).sum();
  const Tensor slope =
      torch::autograd::grad({log_ratio}, {x}, {}, differentiable, differentiable)[0];
  return slope.square().mean(0).sum();
}

/// On the line, the best coupling pairs sorted draws.
Tensor estimate_wasserstein(const Pair& pair) {
  const Tensor& x = pair.draws();
  if (pair.posterior().log_density(x).size(2) != x.size(2) ||
      pair.prior().log_density(x).size(2) != x.size(2)) {
    detail::refuse("it needs two Gaussians, or else independent coordinates in both");
  }
  const Tensor y = pair.prior().sample(x.size(0), pair.like());
  return (std::get<0>(x.sort(0)) - std::get<0>(y.sort(0))).square().mean(0).sum();
}

}  // namespace

Tensor FisherDivergenceImpl::evaluate(const Pair& pair) const {
  if (!pair.gaussian()) return estimate_fisher(pair);
  const Gaussian& q = pair.q();
  const Gaussian& p = pair.p();
  if (q.diagonal() && p.diagonal()) {
    const Tensor precision = (-2 * p.log_scale).exp();
    return ((q.log_scale.exp() * precision - (-q.log_scale).exp()).square() +
            ((q.mean - p.mean) * precision).square())
        .sum();
  }
  const Tensor root = q.cholesky();
  const Tensor prior_root = p.cholesky();
  const Tensor identity = torch::eye(root.size(1), root.options()).expand_as(root);
  const Tensor inverse = torch::linalg_solve_triangular(root.mT(), identity, /*upper=*/true);
  return (root.cholesky_solve(prior_root) - inverse).square().sum() +
         (q.mean - p.mean).unsqueeze(2).cholesky_solve(prior_root).square().sum();
}

Tensor WassersteinDivergenceImpl::evaluate(const Pair& pair) const {
  if (!pair.gaussian()) return estimate_wasserstein(pair);
  const Gaussian& q = pair.q();
  const Gaussian& p = pair.p();
  const Tensor shift = (q.mean - p.mean).square().sum();
  if (q.diagonal() && p.diagonal()) {
    return shift + (q.log_scale.exp() - p.log_scale.exp()).square().sum();
  }
  const Tensor overlap = p.cholesky().mT().bmm(q.cholesky());
  const Tensor nuclear_norm = overlap.is_cpu() ? torch::linalg_svdvals(overlap).sum()
                                               : (overlap * detail::polar_factor(overlap)).sum();
  return shift + (q.variance() + p.variance()).sum() - 2 * nuclear_norm;
}

}  // namespace gvi
