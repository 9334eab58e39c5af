#include "inference/mixed/scales.hpp"

#include "base/numerics.hpp"

namespace gvi::detail {
LearnedCovariance::LearnedCovariance(std::int64_t width, bool correlated, double sd, double most)
    : is_correlated(correlated),
      bound(most),
      factor(sd * torch::eye(width, torch::kFloat64)),
      last_step(torch::zeros_like(factor)),
      stride(torch::ones({}, torch::kFloat64)) {}

Tensor LearnedCovariance::pinned(const Tensor& covariances) const {
  const Tensor inverse = factor.inverse();
  return torch::eye(factor.size(0), factor.options()) -
         (covariances.flatten(1).mm(torch::kron(inverse.contiguous(), inverse.contiguous()).t()))
             .view_as(covariances);
}

// Fisher's scoring, in coordinates where the prior is a standard normal and the best known
// directions come first. Each variance is rescaled, and each direction is sheared along the later
// ones. So a variance that the data put near 0 settles as quickly as any other.
double LearnedCovariance::improve(const Tensor& means, const Tensor& covariances) {
  const Tensor identity = torch::eye(factor.size(0), factor.options());
  Tensor shares = pinned(covariances);
  const Tensor axes =
      is_correlated ? std::get<1>(torch::linalg_eigh(-shares.sum(0))).contiguous() : identity;
  shares = shares.flatten(1).mm(torch::kron(axes, axes)).view_as(shares);
  const Tensor turned = factor.mm(axes);
  const Tensor standard = axes.t().mm(solve_lower(factor, means.t()));
  const Tensor score =
      standard.mm(standard.t()) - shares.sum(0) - turned.t().mm(turned) / (bound * bound);
  const Tensor own = shares.diagonal(0, 1, 2);
  const Tensor information = own.t().mm(own) + (1 - identity) * shares.square().sum(0);

  const Tensor pull = score.diagonal() + information.diagonal();
  const Tensor variances =
      2 * power /
      ((pull.square() + 4 * power * information.diagonal()).sqrt() - pull).clamp_min(1e-300);
  const Tensor logs = variances.log().clamp(-4, 2);
  const Tensor resistance = information + (-score.diagonal()).clamp_min(0).unsqueeze(1) + 1e-9;
  const Tensor shears = (score / resistance).tril(-1) * (is_correlated ? 1 : 0);

  // The other scales and the noise move too, so a secant corrects the steps' length.
  const Tensor lower = shears * resistance.sqrt();
  const Tensor step =
      axes.mm((logs * (information.diagonal() + power).sqrt()).diag() + lower + lower.t())
          .mm(axes.t());
  const auto before = last_step.square().sum().item<double>();
  const auto shrunk = before - (last_step * step).sum().item<double>();
  const double now = before == 0 || shrunk <= 0
                         ? 1
                         : std::clamp(stride.item<double>() * before / shrunk, 0.25, 1.5);
  stride.fill_(now);
  last_step.copy_(step);
  const Tensor next = turned.mm((identity + now * shears) * (now * logs / 2).exp());
  factor.copy_(torch::linalg_cholesky(next.mm(next.t())));
  return step.square().sum().item<double>() / 2;
}

}  // namespace gvi::detail
