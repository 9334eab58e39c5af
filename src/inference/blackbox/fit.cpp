#include "gvi/blackbox/fit.hpp"

#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/evaluate.hpp"
#include "inference/train/autograd_step.hpp"
#include "inference/train/review.hpp"
#include "inference/train/trainer.hpp"

namespace gvi {
namespace {

/// One step's draws, with what the objectives need of them.
struct Draws {
  const BlackBoxModel& model;
  const RandomTensor& block;
  const Data& batch;
  std::int64_t count;
  double rows;  // in all

  Tensor sample() const { return block->sample(count); }
  Tensor losses(const Tensor& theta) const { return detail::losses_of(model, theta, batch); }
  Tensor log_q(const Tensor& theta) const {
    return block->family()->log_density(theta.unsqueeze(1)).sum({1, 2});
  }
  Tensor log_prior_over_q(const Tensor& theta) const {
    return block->prior()->log_density(theta.unsqueeze(1)).sum({1, 2}) - log_q(theta);
  }
  Tensor log_r(const Tensor& theta) const {
    return log_prior_over_q(theta) - rows * losses(theta).mean(1);
  }
};

/// The value of `value` with the gradient of `surrogate`.
Tensor with_gradient_of(const Tensor& value, const Tensor& surrogate) {
  return value.detach() + (surrogate - surrogate.detach());
}

Terms single_term(const Tensor& value) {
  return {.total = value, .loss = value, .divergence = torch::zeros_like(value)};
}

BlackBoxFit minimise(const BlackBoxModel& model, const Data& data, const BlackBoxOptions& options,
                     const std::function<Terms(const Draws&)>& terms,
                     const Divergence& divergence = {}) {
  detail::check_model(model);
  if (!divergence && options.gradient == Gradient::score_function) {
    detail::refuse("gvi::discrepancy_vi: score-function gradients are for GVI only");
  }
  detail::require(options.fit.cluster.size == 1, "gvi::fit", "the cluster's size",
                  options.fit.cluster.size, "1 for a black-box model");
  if (options.fit.estimator != Estimator::automatic &&
      options.fit.estimator != Estimator::weights) {
    detail::refuse(
        "gvi::fit: a black-box model's parameters can only be drawn whole, so it takes no other "
        "estimator");
  }
  const std::int64_t rows = detail::rows_of(data);
  Plan plan{.draws = options.fit.draws == 0 ? 16 : options.fit.draws,
            .batch_size = options.fit.batch_size,
            .epochs = options.fit.epochs,
            .decisions = {{"the whole step", "the model is a black box"}}};
  if (plan.batch_size == 0) plan.batch_size = std::min<std::int64_t>(rows, 1024);
  if (plan.epochs == 0)
    plan.epochs = std::max<std::int64_t>(2, 3000 * std::min(plan.batch_size, rows) / rows);
  const std::int64_t count = plan.draws;
  const std::int64_t least = options.gradient == Gradient::score_function ? 2 : 1;
  detail::require(count >= least, "gvi::fit", "draws", count, detail::text("at least ", least));

  const RandomScope scope(options.fit.seed);
  const RandomTensor block(model.start, BlockOptions{.family = options.family,
                                                     .prior = model.prior,
                                                     .initial_scale = options.initial_scale});
  const auto project = [&] {
    if (divergence) divergence->project(block);
  };
  project();
  try {
    if (divergence) divergence->evaluate(block);
  } catch (const std::invalid_argument& error) {
    detail::refuse(divergence.describe(), " cannot work with ", block->family().describe(), " and ",
                   block->prior().describe(), ": ", error.what());
  }
  if (options.fit.weights.defined() || options.fit.validation.x.defined())
    detail::refuse("gvi::fit: a black-box model takes neither row weights nor validation rows");
  detail::AutogradStep step(
      detail::trainable_parameters(*block->family().ptr()), detail::rows_beside(model, data),
      [&](const Data& batch, const Tensor& /*weights*/) {
        return terms({model, block, batch, count, static_cast<double>(rows)});
      },
      project);
  FitSummary summary = detail::train(step, rows, plan, options.fit);
  if (summary.stop == FitSummary::Stop::completed && divergence) {
    for (const Message& message :
         detail::review_descent(summary, options.fit.schedule, model.loss_weight))
      detail::add_message(summary, message);
  }
  return {.posterior = block, .summary = std::move(summary)};
}

Tensor score_function_loss(const Draws& draws) {
  const Tensor theta = draws.sample().detach();
  const Tensor losses = draws.losses(theta).mean(1).detach().to(theta.dtype());
  const auto n = static_cast<double>(draws.count);
  return with_gradient_of(losses.mean(),
                          ((losses - losses.mean()) * draws.log_q(theta)).sum() / (n - 1));
}

}  // namespace

BlackBoxFit fit(const BlackBoxModel& model, const Divergence& divergence, const Data& data,
                const BlackBoxOptions& options) {
  if (!divergence) detail::refuse("gvi::fit: the divergence is empty");
  const auto terms = [&](const Draws& draws) -> Terms {
    const Tensor loss = options.gradient == Gradient::score_function
                            ? score_function_loss(draws)
                            : draws.losses(draws.sample()).mean();
    const Pair pair(draws.block, std::max<std::int64_t>(16, draws.count));
    const Tensor penalty = divergence->forward(pair) / draws.rows;
    return {.total = loss + penalty, .loss = loss, .divergence = penalty};
  };
  return minimise(model, data, options, terms, divergence);
}

namespace discrepancy_vi {

BlackBoxFit fit_renyi_bound(const BlackBoxModel& model, double alpha, const Data& data,
                            const BlackBoxOptions& options) {
  const double power = 1 - detail::positive("gvi::discrepancy_vi::fit_renyi_bound", "alpha", alpha);
  return minimise(model, data, options, [&](const Draws& draws) {
    const Tensor log_r = draws.log_r(draws.sample());
    const Tensor bound = power == 0 ? log_r.mean() : detail::log_mean_exp(power * log_r, 0) / power;
    return single_term(-bound / draws.rows);
  });
}

// Descending a reparameterised estimate diverges: it rewards draws that miss the posterior.
BlackBoxFit fit_chi_square_bound(const BlackBoxModel& model, const Data& data,
                                 const BlackBoxOptions& options) {
  return minimise(model, data, options, [&](const Draws& draws) {
    const Tensor theta = draws.sample().detach();
    const Tensor doubled = 2 * draws.log_r(theta).detach();
    return single_term(with_gradient_of(detail::log_mean_exp(doubled, 0) / 2,
                                        -(doubled.softmax(0) * draws.log_q(theta)).sum()) /
                       draws.rows);
  });
}

BlackBoxFit fit_black_box_alpha(const BlackBoxModel& model, double alpha, const Data& data,
                                const BlackBoxOptions& options) {
  detail::positive("gvi::discrepancy_vi::fit_black_box_alpha", "alpha", alpha);
  return minimise(model, data, options, [&](const Draws& draws) {
    const Tensor theta = draws.sample();
    const Tensor factors =
        draws.log_prior_over_q(theta).unsqueeze(1) / draws.rows - draws.losses(theta);
    return single_term(-detail::log_mean_exp(alpha * factors, 0).mean() / alpha);
  });
}

}  // namespace discrepancy_vi
}  // namespace gvi
