#include "gvi/divergence/divergence.hpp"

#include "base/error.hpp"
#include "pieces/divergence/domain.hpp"

namespace gvi {
namespace {

/// A Gaussian of q's structure with covariance at most `ratio` times p's, or nothing if q is one.
std::optional<Gaussian> within(Gaussian q, const Gaussian& p, double ratio) {
  if (p.diagonal() && !q.factor.defined()) {
    const double share = q.diagonal() ? ratio : 1 + 0.99 * (ratio - 1);
    q.log_scale = torch::minimum(q.log_scale, p.log_scale + 0.5 * std::log(share));
    if (q.diagonal()) return q;
    const Tensor room = ratio * (2 * p.log_scale).exp() - (2 * q.log_scale).exp();
    const Tensor largest = torch::linalg_svdvals(q.loadings * room.rsqrt().unsqueeze(2)).amax(1);
    q.loadings = q.loadings / largest.clamp_min(1).view({-1, 1, 1});
    return q;
  }
  const Tensor relative = q.standardised(p).covariance();
  const Tensor room = ratio * torch::eye(relative.size(1), relative.options()) - relative;
  if (!std::get<1>(torch::linalg_cholesky_ex(room)).any().item<bool>()) return std::nullopt;
  if (!relative.isfinite().all().item<bool>()) return std::nullopt;  // the objective reports it
  const auto [values, vectors] = torch::linalg_eigh(relative);
  if (q.factor.defined()) {
    const Tensor root = p.cholesky().bmm(vectors * values.clamp(1e-14, ratio).sqrt().unsqueeze(1));
    return Gaussian::from_covariance(q.mean, root.bmm(root.mT()));
  }
  const Tensor shrink = (ratio / values.amax(1, true)).clamp_max(1).sqrt();
  q.log_scale = q.log_scale + shrink.log();
  if (q.loadings.defined()) q.loadings = q.loadings * shrink.unsqueeze(2);
  return q;
}

}  // namespace

Tensor DivergenceBase::forward(const Pair& pair, std::string_view block_name) const {
  const Tensor value = evaluate(pair);
  detail::require(value.dim() == 0, "gvi::Divergence", "the shape that evaluate() returned",
                  value.sizes(), "that of a scalar");
  if (value.is_cpu() && !std::isfinite(value.item<double>())) {
    std::string message = "gvi::Divergence: the value is not finite";
    if (!block_name.empty()) message += detail::text(" for block \"", block_name, '"');
    if (std::isfinite(variance_limit())) {
      message += detail::text(". The posterior's variance must stay below ", variance_limit(),
                              " times the prior's: call project() after each optimiser step");
    }
    throw NumericalError(message);
  }
  return value.to(pair.like().dtype());
}

void DivergenceBase::project(const RandomTensor& block) const {
  if (!std::isfinite(variance_limit())) return;
  const torch::NoGradGuard no_grad;
  const auto q = block->family()->gaussian();
  const auto p = q ? block->prior()->gaussian(q->mean) : std::nullopt;
  if (!q || !p) return;
  const auto inside = within(q->to(torch::kFloat64), p->to(torch::kFloat64),
                             detail::projected_ratio(variance_limit()));
  if (inside) block->family()->assign(*inside);
}

}  // namespace gvi
