#include "gvi/loss/residual.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {
namespace {

auto expected_pinball(const auto& f, const auto& y, double tau) {
  const auto r = y.values - f.mean;
  return y.sum(detail::relu_moments(r, f.variance()).first + (tau - 1) * r);
}

}  // namespace

auto AbsoluteLossImpl::formula(const auto& f, const auto& y) const {
  return y.sum((y.values - f).abs());
}

auto AbsoluteLossImpl::expected(const auto& f, const auto& y) const {
  return 2 * expected_pinball(f, y, 0.5);
}

HuberLossImpl::HuberLossImpl(double delta)
    : delta_(detail::positive("gvi::HuberLoss", "delta", delta)) {}

auto HuberLossImpl::formula(const auto& f, const auto& y) const {
  const auto size = (y.values - f).abs();
  const auto capped = size.clamp_max(delta_);
  return y.sum(capped * (size - 0.5 * capped));
}

// The loss at the mean, corrected by the Gaussian's tails beyond the two bends. Each tail is taken
// from its small side, so that nothing large cancels.
auto HuberLossImpl::expected(const auto& f, const auto& y) const {
  const auto size = (y.values - f.mean).abs();
  const auto variance = f.variance();
  const auto tail = [&](const auto& distance) {
    const auto [mean, spread] = detail::relu_moments(-distance, variance);
    return mean.square() + spread;
  };
  const auto inside = size.lt(delta_).type_as(size);
  const auto side = 1 - 2 * inside;
  const auto capped = inside * size + (1 - inside) * delta_;
  return y.sum(capped * (size - 0.5 * capped) +
               0.5 *
                   (inside * variance + side * tail(side * (size - delta_)) - tail(size + delta_)));
}

QuantileLossImpl::QuantileLossImpl(double tau)
    : tau_(detail::probability("gvi::QuantileLoss", "tau", tau)) {}

auto QuantileLossImpl::formula(const auto& f, const auto& y) const {
  const auto r = y.values - f;
  return y.sum(r.relu() + (tau_ - 1) * r);
}

auto QuantileLossImpl::expected(const auto& f, const auto& y) const {
  return expected_pinball(f, y, tau_);
}

template class FormulaLoss<AbsoluteLossImpl>;
template class FormulaLoss<HuberLossImpl>;
template class FormulaLoss<QuantileLossImpl>;

}  // namespace gvi
