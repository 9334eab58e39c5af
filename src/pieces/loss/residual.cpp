#include "gvi/loss/residual.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {
namespace {

Tensor marginal_variance(const Latent& f) {
  return f.correlated() ? f.covariance.diagonal(0, -2, -1) : f.covariance;
}

Tensor expected_pinball(const Latent& f, const Targets& y, double tau) {
  const Tensor r = y.values - f.mean;
  return y.sum(detail::relu_moments(r, marginal_variance(f)).first + (tau - 1) * r);
}

}  // namespace

Tensor AbsoluteLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return y.sum((y.values - f).abs());
}

Tensor AbsoluteLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return 2 * expected_pinball(f, y, 0.5);
}

HuberLossImpl::HuberLossImpl(double delta)
    : delta_(detail::positive("gvi::HuberLoss", "delta", delta)) {}

Tensor HuberLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const Tensor size = (y.values - f).abs();
  const Tensor capped = size.clamp_max(delta_);
  return y.sum(capped * (size - 0.5 * capped));
}

// The loss is (r² - relu(r - δ)² - relu(-r - δ)²) / 2. The squares cancel, hence float64.
Tensor HuberLossImpl::closed_form(const Latent& f, const Targets& y) const {
  const Tensor r = y.values - f.mean.to(torch::kFloat64);
  const Tensor variance = marginal_variance(f).to(torch::kFloat64);
  const auto [mean, spread] = detail::relu_moments(torch::stack({r, -r}) - delta_, variance);
  return y.sum(0.5 * (r.square() + variance - (mean.square() + spread).sum(0))).to(f.mean.dtype());
}

QuantileLossImpl::QuantileLossImpl(double tau)
    : tau_(detail::probability("gvi::QuantileLoss", "tau", tau)) {}

Tensor QuantileLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const Tensor r = y.values - f;
  return y.sum(r.relu() + (tau_ - 1) * r);
}

Tensor QuantileLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return expected_pinball(f, y, tau_);
}

}  // namespace gvi
