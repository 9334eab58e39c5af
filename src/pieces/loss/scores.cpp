#include "gvi/loss/scores.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/likelihood/predictive.hpp"
#include "gvi/loss/density.hpp"
#include "pieces/likelihood/mixture.hpp"
#include "pieces/loss/probe.hpp"

namespace gvi {
namespace {

constexpr auto brier = [](const auto& log_p, const auto& p, const auto& y) {
  return y.sum(p.log_power_integral(2)).exp() - 2 * log_p.exp();
};

constexpr auto spherical = [](const auto& log_p, const auto& p, const auto& y) {
  return -(log_p - 0.5 * y.sum(p.log_power_integral(2))).exp();
};

/// Both scores are linear in the density, so their expectation needs only E[p].
auto with_expected_density(auto rule, const auto& likelihood, const auto& f, const auto& y) {
  const auto log_p = likelihood.log_expected_power(f, y, 1);
  return log_p.defined() ? rule(log_p, *likelihood.forecast(f.mean), y) : log_p;
}

auto interval_score(const auto& p, double alpha, const auto& y) {
  const auto lower = p.quantile(alpha / 2);
  const auto upper = p.quantile(1 - alpha / 2);
  return y.sum(upper - lower + 2 / alpha * ((lower - y.values).relu() + (y.values - upper).relu()));
}

constexpr std::int64_t predictive_draws = 32;
constexpr const char* flat_quantiles = "discrete quantiles have no gradient";

}  // namespace

CrpsLossImpl::CrpsLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  detail::probe("gvi::CrpsLoss", *this);
}

auto CrpsLossImpl::formula(const auto& f, const auto& y) const {
  const auto p = likelihood_for(f)->forecast(f);
  return y.sum(p->distance(y.values) - 0.5 * p->spread());
}

auto CrpsLossImpl::expected(const auto& f, const auto& y) const {
  const auto likelihood = likelihood_for(f.mean);
  const auto marginal = likelihood->marginal(f);
  if (!marginal) return decltype(f.mean)();
  return y.sum(marginal->distance(y.values) - 0.5 * likelihood->forecast(f.mean)->spread());
}

Tensor CrpsLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return y.sum(predictive.crps(y.values));
}

EnergyLossImpl::EnergyLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  detail::probe("gvi::EnergyLoss", *this);
}

auto EnergyLossImpl::formula(const auto& f, const auto& y) const {
  const auto p = likelihood_for(f)->forecast(f);
  const auto first = p->sample();
  const auto second = p->sample();
  const auto norm = [&](const auto& gap) { return detail::safe_sqrt(y.sum(gap.square())); };
  return 0.5 * (norm(first - y.values) + norm(second - y.values) - norm(first - second));
}

BrierLossImpl::BrierLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  detail::probe("gvi::BrierLoss", *this);
}

auto BrierLossImpl::formula(const auto& f, const auto& y) const {
  const auto p = likelihood_for(f)->forecast(f);
  return brier(y.sum(p->log_density(y.values)), *p, y);
}

auto BrierLossImpl::expected(const auto& f, const auto& y) const {
  return with_expected_density(brier, *likelihood_for(f.mean), f, y);
}

Tensor BrierLossImpl::score(const Predictive& predictive, const Targets& y) const {
  const auto value = predictive.square_integral() - 2 * predictive.log_density(y.values).exp();
  return y.sum(value.unsqueeze(-1));
}

SphericalLossImpl::SphericalLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  detail::probe("gvi::SphericalLoss", *this);
}

auto SphericalLossImpl::formula(const auto& f, const auto& y) const {
  const auto p = likelihood_for(f)->forecast(f);
  return spherical(y.sum(p->log_density(y.values)), *p, y);
}

auto SphericalLossImpl::expected(const auto& f, const auto& y) const {
  return with_expected_density(spherical, *likelihood_for(f.mean), f, y);
}

IntervalLossImpl::IntervalLossImpl(const Likelihood& likelihood, double alpha)
    : FormulaLoss(likelihood), alpha_(detail::probability("gvi::IntervalLoss", "alpha", alpha)) {
  detail::require_continuous("gvi::IntervalLoss", likelihood, flat_quantiles);
  detail::probe("gvi::IntervalLoss", *this);
  detail::probe("gvi::IntervalLoss", likelihood, [&](const Tensor& /*f*/, const Targets& y) {
    if (likelihood->linked(y).defined())
      detail::refuse(
          "its quantiles grow so fast with the output that steps diverge; fit the target's log");
  });
}

auto IntervalLossImpl::formula(const auto& f, const auto& y) const {
  return interval_score(*likelihood_for(f)->forecast(f), alpha_, y);
}

Tensor IntervalLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return interval_score(predictive, alpha_, y);
}

HyvarinenLossImpl::HyvarinenLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  detail::probe("gvi::HyvarinenLoss", *this);
}

auto HyvarinenLossImpl::formula(const auto& f, const auto& y) const {
  return y.sum(likelihood_for(f)->forecast(f)->hyvarinen(y.values));
}

template class FormulaLoss<CrpsLossImpl>;
template class FormulaLoss<EnergyLossImpl>;
template class FormulaLoss<BrierLossImpl>;
template class FormulaLoss<SphericalLossImpl>;
template class FormulaLoss<IntervalLossImpl>;
template class FormulaLoss<HyvarinenLossImpl>;

PredictiveLossImpl::PredictiveLossImpl(Loss rule) : rule_(std::move(rule)) {
  const std::string where = "gvi::PredictiveLoss of " + rule_.describe();
  if (!likelihood())
    detail::refuse(where, ": a loss with no likelihood has no predictive to score");
  register_module("rule", rule_.ptr());
  if (rule_.as<CrpsLossImpl>() != nullptr) {
    detail::require_continuous(where, likelihood(), flat_quantiles);
  }
  if (rule_.as<NllLossImpl>() == nullptr) detail::probe(where, *this);
}

Tensor PredictiveLossImpl::expectation(const Latent& f, const Targets& y) const {
  return rule_->score(Predictive(*likelihood(), f, predictive_draws), y);
}

Symbol PredictiveLossImpl::symbolic(const detail::SymbolicLatent& f,
                                    const detail::SymbolicTargets& y) const {
  const detail::SymbolicPredictive predictive(*likelihood()->symbolic(), f, predictive_draws);
  if (rule_.as<NllLossImpl>() != nullptr) return -predictive.log_density(y);
  if (rule_.as<CrpsLossImpl>() != nullptr) return y.sum(predictive.crps(y.values));
  if (rule_.as<BrierLossImpl>() != nullptr)
    return y.sum(predictive.square_integral() - 2 * predictive.log_density(y).exp());
  const auto* interval = rule_.as<IntervalLossImpl>();
  return interval != nullptr ? interval_score(predictive, interval->alpha(), y) : Symbol();
}

}  // namespace gvi
