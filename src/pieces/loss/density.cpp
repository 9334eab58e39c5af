#include "gvi/loss/density.hpp"

#include "base/error.hpp"
#include "gvi/likelihood/predictive.hpp"
#include "pieces/loss/probe.hpp"

namespace gvi {
namespace {

double checked_power(const char* where, const char* name, double power) {
  return detail::require(power >= 1 && std::isfinite(power), where, name, power, "at least 1");
}

void probe_power(const char* where, const LossBase& loss) {
  detail::probe(where, loss.likelihood(),
                [&](const Tensor& f, const Targets& y) { loss.evaluate(f, y); });
}

}  // namespace

NllLossImpl::NllLossImpl(const Likelihood& likelihood) : FormulaLoss(likelihood) {
  // A continuous likelihood's log density can have a kink or a dip as narrow as its noise.
  detail::probe("gvi::NllLoss", likelihood, [&](const Tensor& f, const Targets& /*y*/) {
    smooth_ = likelihood->forecast(f)->discrete();
  });
}

Tensor NllLossImpl::score(const Predictive& predictive, const Targets& y) const {
  return -predictive.log_density(y.values.masked_fill(y.observed == 0, NAN));
}

BetaLossImpl::BetaLossImpl(const Likelihood& likelihood, double beta)
    : PowerLoss(likelihood, checked_power("gvi::BetaLoss", "beta", beta)) {
  probe_power("gvi::BetaLoss", *this);
}

GammaLossImpl::GammaLossImpl(const Likelihood& likelihood, double gamma)
    : PowerLoss(likelihood, checked_power("gvi::GammaLoss", "gamma", gamma)) {
  probe_power("gvi::GammaLoss", *this);
}

}  // namespace gvi
