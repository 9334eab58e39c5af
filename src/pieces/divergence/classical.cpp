#include "gvi/divergence/classical.hpp"

#include <torch/autograd.h>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"
#include "gvi/divergence/formula.hpp"
#include "pieces/divergence/domain.hpp"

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

auto fisher(const auto& x) {
  return ((x.log_ratio.exp() - (-x.log_ratio).exp()).square() + x.shift.square()) *
         (-2 * x.prior_log_scale).exp();
}

auto wasserstein(const auto& x) {
  return (x.log_ratio.expm1().square() + x.shift.square()) * (2 * x.prior_log_scale).exp();
}

}  // namespace

Symbol ReverseKlDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return formulas::kl(x.shift * (-x.log_ratio).exp(), -x.log_ratio);
}

Symbol JeffreysDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return formulas::kl(x.shift, x.log_ratio) + ReverseKlDivergenceImpl().symbolic(x);
}

Symbol FisherDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const { return fisher(x); }

Symbol WassersteinDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return wasserstein(x);
}

Tensor FisherDivergenceImpl::evaluate(const Pair& pair) const {
  if (detail::factorises(pair)) return fisher(detail::coordinates(pair)).sum();
  if (!pair.gaussian()) return estimate_fisher(pair);
  const Gaussian& q = pair.q();
  const Gaussian& p = pair.p();
  const Tensor root = q.cholesky();
  const Tensor prior_root = p.cholesky();
  const Tensor identity = torch::eye(root.size(1), root.options()).expand_as(root);
  const Tensor inverse = torch::linalg_solve_triangular(root.mT(), identity, /*upper=*/true);
  return (root.cholesky_solve(prior_root) - inverse).square().sum() +
         (q.mean - p.mean).unsqueeze(2).cholesky_solve(prior_root).square().sum();
}

Tensor WassersteinDivergenceImpl::evaluate(const Pair& pair) const {
  if (detail::factorises(pair)) return wasserstein(detail::coordinates(pair)).sum();
  if (!pair.gaussian()) return estimate_wasserstein(pair);
  const Gaussian& q = pair.q();
  const Gaussian& p = pair.p();
  const Tensor overlap = p.cholesky().mT().bmm(q.cholesky());
  const Tensor nuclear_norm = overlap.is_cpu() ? torch::linalg_svdvals(overlap).sum()
                                               : (overlap * detail::polar_factor(overlap)).sum();
  return ((q.mean - p.mean).square() + q.variance() + p.variance()).sum() - 2 * nuclear_norm;
}

}  // namespace gvi
