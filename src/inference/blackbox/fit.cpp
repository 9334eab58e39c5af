#include "gvi/blackbox/fit.hpp"

#include "base/numerics.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/minimise.hpp"

namespace gvi {
namespace {

using detail::Draws;

/// The value of `value` with the gradient of `surrogate`.
Tensor with_gradient_of(const Tensor& value, const Tensor& surrogate) {
  return value.detach() + (surrogate - surrogate.detach());
}

Terms single_term(const Tensor& value) {
  return {.total = value, .loss = value, .divergence = torch::zeros_like(value)};
}

Tensor score_function_loss(const Draws& draws) {
  const Tensor theta = draws.sample().detach();
  const Tensor losses = draws.losses(theta).mean(1).detach().to(theta.dtype());
  const auto n = static_cast<double>(draws.count);
  return with_gradient_of(losses.mean(),
                          ((losses - losses.mean()) * draws.log_q(theta)).sum() / (n - 1));
}

/// A prior of named parameters is one joint density, with no coordinates to sum over.
Divergence suited_to(const BlackBoxModel& model, const Divergence& divergence) {
  if (!divergence) detail::refuse("gvi::fit: the divergence is empty");
  if (!detail::has_named_prior(model)) return divergence;
  if (const auto* beta = divergence.as<BetaDivergenceImpl>())
    return BetaDivergence(beta->beta(), Form::joint);
  if (const auto* alpha = divergence.as<AlphaDivergenceImpl>())
    return AlphaDivergence(alpha->alpha(), Form::joint);
  return divergence;
}

detail::BlackBoxObjective gvi_objective(const Divergence& divergence, Gradient gradient) {
  const auto terms = [=](const Draws& draws) -> Terms {
    const Tensor loss = gradient == Gradient::score_function
                            ? score_function_loss(draws)
                            : draws.mean_loss(draws.sample()).mean();
    const Pair pair(draws.block, std::max<std::int64_t>(16, draws.count));
    const Tensor penalty = divergence->forward(pair) / draws.rows;
    return {.total = loss + penalty, .loss = loss, .divergence = penalty};
  };
  return {.terms = terms, .divergence = divergence};
}

}  // namespace

BlackBoxFit fit(const BlackBoxModel& model, const Divergence& divergence, const Data& data,
                const BlackBoxOptions& options) {
  return detail::minimise(model, data, options,
                          gvi_objective(suited_to(model, divergence), options.gradient));
}

std::unique_ptr<Problem> make_problem(const BlackBoxModel& model, const Data& data,
                                      const Divergence& divergence,
                                      const BlackBoxOptions& options) {
  return detail::problem_of(model, data, options,
                            gvi_objective(suited_to(model, divergence), options.gradient));
}

namespace discrepancy_vi {

BlackBoxFit fit_renyi_bound(const BlackBoxModel& model, double alpha, const Data& data,
                            const BlackBoxOptions& options) {
  const double power = 1 - detail::positive("gvi::discrepancy_vi::fit_renyi_bound", "alpha", alpha);
  const auto terms = [&](const Draws& draws) {
    const Tensor log_r = draws.log_r(draws.sample());
    const Tensor bound = power == 0 ? log_r.mean() : detail::log_mean_exp(power * log_r, 0) / power;
    return single_term(-bound / draws.rows);
  };
  return detail::minimise(model, data, options, {.terms = terms});
}

// Descending a reparameterised estimate diverges: it rewards draws that miss the posterior.
BlackBoxFit fit_chi_square_bound(const BlackBoxModel& model, const Data& data,
                                 const BlackBoxOptions& options) {
  const auto terms = [&](const Draws& draws) {
    const Tensor theta = draws.sample().detach();
    const Tensor doubled = 2 * draws.log_r(theta).detach();
    return single_term(with_gradient_of(detail::log_mean_exp(doubled, 0) / 2,
                                        -(doubled.softmax(0) * draws.log_q(theta)).sum()) /
                       draws.rows);
  };
  return detail::minimise(model, data, options, {.terms = terms});
}

BlackBoxFit fit_black_box_alpha(const BlackBoxModel& model, double alpha, const Data& data,
                                const BlackBoxOptions& options) {
  detail::positive("gvi::discrepancy_vi::fit_black_box_alpha", "alpha", alpha);
  const auto terms = [&](const Draws& draws) {
    const Tensor theta = draws.sample();
    const Tensor factors =
        draws.log_prior_over_q(theta).unsqueeze(1) / draws.rows - draws.losses(theta);
    return single_term(-detail::log_mean_exp(alpha * factors, 0).mean() / alpha);
  };
  return detail::minimise(model, data, options, {.terms = terms});
}

BlackBoxFit fit_wasserstein(const BlackBoxModel& model, const Tensor& theta,
                            const BlackBoxOptions& options) {
  detail::check_model(model);
  const std::int64_t size = model.start.size(0);
  detail::require(
      theta.dim() >= 2 && theta.size(-1) == size && theta.numel() > size * size &&
          theta.isfinite().all().item<bool>(),
      "gvi::discrepancy_vi::fit_wasserstein", "theta's shape", theta.sizes(),
      detail::text("[..., ", size, "], of finite values and with more draws than that"));
  const Tensor all = detail::on_host(theta.detach()).flatten(0, -2);
  const Tensor gaps = (all - all.mean(0)) / std::sqrt(all.size(0));
  const Tensor target =
      detail::beside(model.start, all.slice(0, 0, std::nullopt, 1 + (all.size(0) - 1) / 2000));
  const auto terms = [&](const Draws& draws) {
    const Tensor directions = normal({size, 8}, target.options());
    const auto sorted_along = [&](const Tensor& points) {
      return std::get<0>(points.mm(directions / directions.norm(2, 0)).t().sort(1));
    };
    // Equal shares of both sets of draws are paired off.
    const Tensor places =
        ((torch::arange(draws.count, target.options()) + 0.5) * target.size(0) / draws.count)
            .to(torch::kLong);
    return single_term((sorted_along(draws.sample()) - sorted_along(target).index_select(1, places))
                           .square()
                           .mean() /
                       gaps.square().sum().item<double>());
  };
  return detail::minimise(model, {}, options,
                          {.terms = terms,
                           .place = detail::Place{all.mean(0), detail::lower_root(gaps.t())},
                           .draws = 256});
}

}  // namespace discrepancy_vi
}  // namespace gvi
