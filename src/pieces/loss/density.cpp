#include "gvi/loss/density.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "gvi/likelihood/predictive.hpp"
#include "pieces/loss/probe.hpp"

namespace gvi {
namespace {

using PowerFormula = Tensor (*)(const Tensor&, const Tensor&, double);

Tensor expected_nll(const LikelihoodBase& likelihood, const Latent& f, const Targets& y) {
  const Tensor expected = likelihood.expected_log_density(f, y);
  return expected.defined() ? -expected : expected;
}

Tensor power_loss(PowerFormula formula, double power, const LikelihoodBase& likelihood,
                  const Tensor& f, const Targets& y) {
  const ForecastPtr p = likelihood.forecast(f);
  const Tensor log_p = y.sum(p->log_density(y.values));
  if (power == 1) return -log_p;
  return formula((power - 1) * log_p, y.sum(p->log_power_integral(power)), power - 1);
}

Tensor expected_power_loss(PowerFormula formula, double power, const LikelihoodBase& likelihood,
                           const Latent& f, const Targets& y) {
  if (power == 1) return expected_nll(likelihood, f, y);
  const Tensor log_power = likelihood.log_expected_power(f, y, power - 1);
  if (!log_power.defined()) return {};
  return formula(log_power, y.sum(likelihood.forecast(f.mean)->log_power_integral(power)),
                 power - 1);
}

double checked_power(const char* where, const char* name, double power) {
  return detail::require(power >= 1 && std::isfinite(power), where, name, power, "at least 1");
}

}  // namespace

NllLossImpl::NllLossImpl(const Likelihood& likelihood) : LossModule(likelihood) {
  // A continuous likelihood's log density can have a kink or a dip as narrow as its noise.
  detail::probe("gvi::NllLoss", likelihood, [&](const Tensor& f, const Targets& /*y*/) {
    smooth_ = likelihood->forecast(f)->discrete();
  });
}

Tensor NllLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return -y.sum(likelihood_->forecast(f)->log_density(y.values));
}

Tensor NllLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return expected_nll(*likelihood_, f, y);
}

Tensor NllLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return -predictive.log_density(y.values.masked_fill(y.observed == 0, NAN));
}

BetaLossImpl::BetaLossImpl(const Likelihood& likelihood, double beta)
    : LossModule(likelihood), beta_(checked_power("gvi::BetaLoss", "beta", beta)) {
  detail::probe("gvi::BetaLoss", *this);
}

Tensor BetaLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return power_loss(formulas::beta_loss<Tensor>, beta_, *likelihood_, f, y);
}

Tensor BetaLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return expected_power_loss(formulas::beta_loss<Tensor>, beta_, *likelihood_, f, y);
}

GammaLossImpl::GammaLossImpl(const Likelihood& likelihood, double gamma)
    : LossModule(likelihood), gamma_(checked_power("gvi::GammaLoss", "gamma", gamma)) {
  detail::probe("gvi::GammaLoss", *this);
}

Tensor GammaLossImpl::evaluate(const Tensor& f, const Targets& y) const {
  return power_loss(formulas::gamma_loss<Tensor>, gamma_, *likelihood_, f, y);
}

Tensor GammaLossImpl::closed_form(const Latent& f, const Targets& y) const {
  return expected_power_loss(formulas::gamma_loss<Tensor>, gamma_, *likelihood_, f, y);
}

}  // namespace gvi
