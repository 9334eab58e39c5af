#include "gvi/loss/scores.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/likelihood/predictive.hpp"
#include "pieces/loss/probe.hpp"

namespace gvi {
namespace {

Tensor brier(const Tensor& log_p, const Forecast& p, const Targets& y) {
  return y.sum(p.log_power_integral(2)).exp() - 2 * log_p.exp();
}

Tensor spherical(const Tensor& log_p, const Forecast& p, const Targets& y) {
  return -(log_p - 0.5 * y.sum(p.log_power_integral(2))).exp();
}

/// Both scores are linear in the density, so their expectation needs only E[p].
Tensor with_expected_density(decltype(&brier) rule, const LikelihoodBase& likelihood,
                             const Latent& f, const Targets& y) {
  const Tensor log_p = likelihood.log_expected_power(f, y, 1);
  return log_p.defined() ? rule(log_p, *likelihood.forecast(f.mean), y) : log_p;
}

template <class Distribution>
Tensor interval_score(const Distribution& p, double alpha, const Targets& y) {
  const Tensor lower = p.quantile(alpha / 2);
  const Tensor upper = p.quantile(1 - alpha / 2);
  return y.sum(upper - lower + 2 / alpha * ((lower - y.values).relu() + (y.values - upper).relu()));
}

constexpr const char* flat_quantiles = "discrete quantiles have no gradient";

}  // namespace

CrpsLossImpl::CrpsLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  detail::probe("gvi::CrpsLoss", *this);
}

Tensor CrpsLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const ForecastPtr p = likelihood_->forecast(f);
  return y.sum(p->distance(y.values) - 0.5 * p->spread());
}

Tensor CrpsLossImpl::closed_form(const Latent& f, const Targets& y) const {
  const ForecastPtr marginal = likelihood_->marginal(f);
  if (!marginal) return {};
  return y.sum(marginal->distance(y.values) - 0.5 * likelihood_->forecast(f.mean)->spread());
}

Tensor CrpsLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return y.sum(predictive.crps(y.values));
}

EnergyLossImpl::EnergyLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  detail::probe("gvi::EnergyLoss", *this);
}

Tensor EnergyLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const ForecastPtr p = likelihood_->forecast(f);
  const Tensor first = p->sample();
  const Tensor second = p->sample();
  const auto norm = [&](const Tensor& gap) { return detail::safe_sqrt(y.sum(gap.square())); };
  return 0.5 * (norm(first - y.values) + norm(second - y.values) - norm(first - second));
}

BrierLossImpl::BrierLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  detail::probe("gvi::BrierLoss", *this);
}

Tensor BrierLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const ForecastPtr p = likelihood_->forecast(f);
  return brier(y.sum(p->log_density(y.values)), *p, y);
}

Tensor BrierLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return with_expected_density(brier, *likelihood_, f, y);
}

Tensor BrierLossImpl::score(const Predictive& predictive, const Targets& y) const {
  const Tensor value = predictive.square_integral() - 2 * predictive.log_density(y.values).exp();
  return y.sum(value.unsqueeze(-1));
}

SphericalLossImpl::SphericalLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  detail::probe("gvi::SphericalLoss", *this);
}

Tensor SphericalLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  const ForecastPtr p = likelihood_->forecast(f);
  return spherical(y.sum(p->log_density(y.values)), *p, y);
}

Tensor SphericalLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return with_expected_density(spherical, *likelihood_, f, y);
}

IntervalLossImpl::IntervalLossImpl(const Likelihood& likelihood, double alpha)
    : LossModule(likelihood), alpha_(detail::probability("gvi::IntervalLoss", "alpha", alpha)) {
  detail::require_continuous("gvi::IntervalLoss", likelihood, flat_quantiles);
  detail::probe("gvi::IntervalLoss", *this);
}

Tensor IntervalLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return interval_score(*likelihood_->forecast(f), alpha_, y);
}

Tensor IntervalLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return interval_score(predictive, alpha_, y);
}

HyvarinenLossImpl::HyvarinenLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  detail::probe("gvi::HyvarinenLoss", *this);
}

Tensor HyvarinenLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return y.sum(likelihood_->forecast(f)->hyvarinen(y.values));
}

PredictiveLossImpl::PredictiveLossImpl(Loss rule) : rule_(std::move(rule)) {
  const std::string where = "gvi::PredictiveLoss of " + rule_.describe();
  if (!likelihood())
    detail::refuse(where, ": a loss with no likelihood has no predictive to score");
  register_module("rule", rule_.ptr());
  if (rule_.as<CrpsLossImpl>() != nullptr) {
    detail::require_continuous(where, likelihood(), flat_quantiles);
  }
  detail::probe(where, *this);
}

Tensor PredictiveLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return expectation(f, y).unsqueeze(0);
}

Tensor PredictiveLossImpl::expectation(const Latent& f, const Targets& y) const {
  return rule_->score(Predictive(*likelihood(), f, 32), y);
}

}  // namespace gvi
