#include "gvi/loss/loss.hpp"

#include "base/draws.hpp"
#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/loss/formula.hpp"
#include "gvi/random.hpp"
#include "pieces/loss/probe.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi {
namespace {

bool takes_quadrature(const LossBase& loss, const auto& f) {
  return loss.smooth() && f.mean.size(-1) == 1;
}

const detail::Quadrature& latent_rule() {
  static const detail::Quadrature rule = detail::gauss_hermite(20);
  return rule;
}

}  // namespace

Tensor LossBase::score(const Predictive& /*predictive*/, const Targets& /*y*/) const {
  detail::refuse("only the log, Brier, CRPS and interval scores apply to the predictive");
}

Tensor LossBase::expectation(const Latent& f, const Targets& y) const {
  if (!f.covariance.defined()) return evaluate(f.mean, y).mean(0);
  if (const Tensor exact = closed_form(f, y); exact.defined()) return exact.mean(0);
  if (!takes_quadrature(*this, f)) return evaluate(f.sample(detail::latent_draws), y).mean(0);

  const detail::Quadrature& rule = latent_rule();
  const Tensor sd = detail::safe_sqrt(f.covariance.view_as(f.mean));
  const Tensor points = f.mean + sd * detail::beside(sd, rule.nodes).view({-1, 1, 1, 1});
  const Tensor values = evaluate(points.flatten(0, 1), y).unflatten(0, {-1, f.mean.size(0)});
  return detail::beside(values, rule.weights).matmul(values.mean(1));
}

Tensor LossBase::per_row(const Latent& output, const Tensor& y) const {
  const detail::FullPrecision full;
  const Latent f(detail::widened(output.mean), detail::widened(output.covariance));
  const Targets targets(y, f.mean.options());
  const std::int64_t columns = targets.values.size(1);
  const std::int64_t wanted = likelihood() ? likelihood()->targets() : columns;
  if (targets.values.size(0) != f.mean.size(1) || columns != wanted ||
      f.mean.size(2) != outputs(wanted)) {
    detail::refuse("gvi::Loss: outputs ", f.mean.sizes(),
                   " (draws, rows, outputs) do not go with targets ", y.sizes(),
                   "; the loss takes ", outputs(wanted), " outputs and ", wanted, " targets");
  }
  if (likelihood() && !y.is_meta() && !detail::TargetsChecked::active) likelihood()->check(targets);
  const Tensor losses = expectation(f, targets);
  if (losses.dim() != 1 || losses.size(0) != f.mean.size(1)) {
    detail::refuse("gvi::Loss: evaluate() must return [draws, rows], but its mean over draws is ",
                   losses.sizes(), " for outputs ", f.mean.sizes());
  }
  return losses;
}

Method LossBase::method(const Latent& f) const {
  if (!f.covariance.defined()) return Method::monte_carlo;
  const torch::NoGradGuard no_grad;
  const std::int64_t columns = likelihood() ? likelihood()->targets() : f.mean.size(2);
  const Targets y(torch::zeros({f.mean.size(1), columns}), f.mean.options());
  if (closed_form(f, y).defined()) return Method::closed_form;
  return takes_quadrature(*this, f) ? Method::quadrature : Method::monte_carlo;
}

namespace detail {

Symbol estimate(const LossBase& loss, const SymbolicLatent& f,
                const std::function<Symbol(const Symbol&)>& evaluate) {
  if (!f.covariance.defined() || !takes_quadrature(loss, f)) {
    const Symbol draws = f.sample(latent_draws);
    return draws.defined() ? mean_of_draws(evaluate(draws)) : Symbol();
  }
  const auto nodes = latent_rule().nodes.accessor<double, 1>();
  const auto weights = latent_rule().weights.accessor<double, 1>();
  Symbol total = 0;
  for (std::int64_t k = 0; k < nodes.size(0) && total.defined(); ++k)
    total =
        total + weights[k] * mean_of_draws(evaluate(f.mean + safe_sqrt(f.covariance) * nodes[k]));
  return total;
}

void probe(std::string_view where, const Likelihood& likelihood,
           const std::function<void(const Tensor&, const Targets&)>& use) {
  const torch::NoGradGuard no_grad;
  const RandomScope scope(0);
  const std::vector<Tensor> parameters = likelihood.ptr()->parameters();
  const auto options = parameters.empty() ? torch::TensorOptions() : parameters[0].options();
  try {
    use(torch::zeros({2, 1, likelihood->outputs()}, options),
        Targets(torch::zeros({1, likelihood->targets()}), options));
  } catch (const std::invalid_argument& error) {
    refuse(where, " cannot work with ", likelihood.describe(), ": ", error.what());
  }
}

void probe(std::string_view where, const LossBase& loss) {
  const Likelihood& likelihood = loss.likelihood();
  probe(where, likelihood, [&](const Tensor& f, const Targets& y) {
    if (likelihood->predicted() != likelihood->targets())
      refuse("its targets are not single values, so it takes the log, beta or gamma loss");
    loss.evaluate(f, y);
  });
}

void require_continuous(std::string_view where, const Likelihood& likelihood, const char* reason) {
  probe(where, likelihood, [&](const Tensor& f, const Targets& /*y*/) {
    if (likelihood->forecast(f)->discrete()) refuse(reason);
  });
}

}  // namespace detail
}  // namespace gvi
