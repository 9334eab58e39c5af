#include "gvi/divergence/divergence.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/divergence/formula.hpp"
#include "pieces/divergence/domain.hpp"
#include "pieces/family/gaussian_algebra.hpp"

namespace gvi {
namespace {

/// Each group's covariance times its `factor`, where that is below 1.
Gaussian shrunk(Gaussian q, const Tensor& factor) {
  const Tensor shrink = factor.clamp_max(1).sqrt();
  q.log_scale = q.log_scale + shrink.log();
  if (q.loadings.defined()) q.loadings = q.loadings * shrink.unsqueeze(2);
  return q;
}

/// `relative` is q's covariance in p's units, and `room` is `ratio` less it.
Gaussian within_without_waiting(Gaussian q, const Gaussian& p, double ratio, const Tensor& relative,
                                const Tensor& room) {
  if (!q.factor.defined())
    return shrunk(q, ratio / detail::largest_eigenvalue(relative).unsqueeze(1));
  // Where an eigenvalue of `room` is negative, this takes the excess off.
  const Tensor capped = relative + 0.5 * (room - room.bmm(detail::polar_factor(room)));
  const Tensor is_inside = (std::get<1>(torch::linalg_cholesky_ex(room)) == 0).view({-1, 1, 1});
  q.factor = torch::where(is_inside, q.factor, p.cholesky().bmm(detail::cholesky_or_nan(capped)));
  q.log_scale = q.factor.diagonal(0, 1, 2).log();
  return q;
}

/// A Gaussian of q's structure with covariance at most `ratio` times p's, or nothing if q is one.
std::optional<Gaussian> within(Gaussian q, const Gaussian& p, double ratio) {
  if (p.diagonal() && !q.factor.defined()) {
    const double share = q.diagonal() ? ratio : 1 + 0.99 * (ratio - 1);
    q.log_scale = torch::minimum(q.log_scale, p.log_scale + 0.5 * std::log(share));
    if (q.diagonal()) return q;
    const Tensor room = ratio * (2 * p.log_scale).exp() - (2 * q.log_scale).exp();
    const Tensor used = q.loadings * room.rsqrt().unsqueeze(2);
    const Tensor largest = used.is_cpu() ? torch::linalg_svdvals(used).amax(1)
                                         : detail::largest_eigenvalue(used.mT().bmm(used)).sqrt();
    q.loadings = q.loadings / largest.clamp_min(1).view({-1, 1, 1});
    return q;
  }
  const Tensor relative = q.standardised(p).covariance();
  const Tensor room = ratio * torch::eye(relative.size(1), relative.options()) - relative;
  if (!room.is_cpu()) return within_without_waiting(q, p, ratio, relative, room);
  if (!std::get<1>(torch::linalg_cholesky_ex(room)).any().item<bool>()) return std::nullopt;
  if (!relative.isfinite().all().item<bool>()) return std::nullopt;  // the objective reports it
  const auto [values, vectors] = torch::linalg_eigh(relative);
  if (q.factor.defined()) {
    const Tensor root = p.cholesky().bmm(vectors * values.clamp(1e-14, ratio).sqrt().unsqueeze(1));
    return Gaussian::from_covariance(q.mean, root.bmm(root.mT()));
  }
  return shrunk(q, ratio / values.amax(1, true));
}

}  // namespace

Coordinate<Tensor> detail::coordinates(const Pair& pair) {
  if (!factorises(pair))
    refuse("its formula needs a mean-field posterior, and a Gaussian prior with no correlations");
  const Gaussian standard = pair.q().standardised(pair.p());
  return {standard.mean, standard.log_scale, pair.p().log_scale};
}

Tensor DivergenceBase::forward(const Pair& pair, std::string_view block_name) const {
  const detail::FullPrecision full;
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
  const auto* learned = dynamic_cast<const LearnedScalePriorImpl*>(&pair.prior());
  return (learned == nullptr ? value : value + 0.5 * learned->log_scales.square().sum())
      .to(pair.like().dtype());
}

void DivergenceBase::project(const RandomTensor& block) const {
  if (!std::isfinite(variance_limit())) return;
  const torch::NoGradGuard no_grad;
  const detail::FullPrecision full;
  const auto q = block->family()->gaussian();
  const auto p = q ? block->prior()->gaussian(q->mean) : std::nullopt;
  if (!q || !p) return;
  const auto inside = within(q->to(torch::kFloat64), p->to(torch::kFloat64),
                             detail::projected_ratio(variance_limit()));
  if (inside) block->family()->assign(*inside);
}

}  // namespace gvi
