#include "inference/blackbox/review.hpp"

#include <torch/autograd.h>

#include <iomanip>

#include "base/messages.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/modes.hpp"
#include "inference/posterior/diagnostics.hpp"

namespace gvi::detail {
namespace {

using Part = Evaluator::Part;

constexpr std::int64_t kept_draws = 4000;

/// The names of up to three of the highest `scores`, among those over `least`.
std::string worst_names(const Tensor& scores, double least,
                        const std::function<std::string(std::int64_t)>& name) {
  std::string list;
  for (const Tensor& j : scores.argsort(0, /*descending=*/true).slice(0, 0, 3).unbind()) {
    if (scores[j].item<double>() > least)
      list += text(list.empty() ? "" : ", ", name(j.item<std::int64_t>()));
  }
  return list;
}

Tensor log_q(const RandomTensor& q, const Tensor& theta) {
  return on_host(q->family()->log_density(theta.unsqueeze(1)).sum({1, 2}));
}

std::optional<Message> find_collapse(const BlackBoxModel& model, const Tensor& theta) {
  const std::vector<FreeCoordinate> coordinates = coordinates_of(model);
  const Tensor mean = theta.mean(0);
  const double rounding = model.start.scalar_type() == torch::kFloat64 ? 1e-10 : 1e-6;
  const Tensor scores = (theta.std(0) <= rounding * mean.abs()).to(torch::kFloat64);
  for (std::int64_t j = 0; j < mean.size(0); ++j) {
    if (coordinates[j].is_log && mean[j].item<double>() < -16) scores[j] = 2;
  }
  const std::string names = worst_names(scores, 0, [&](auto j) { return coordinates[j].name; });
  if (names.empty()) return std::nullopt;
  return warning("collapsed", "the fit has collapsed in ", names,
                 ": a scale is next to 0, or has no spread. Write a hierarchy as a scale times "
                 "standard normals, keep the scale off 0 with a prior such as a gamma of shape 2, "
                 "or use NUTS");
}

/// Draws from the family, half of them spread more widely so that they reach the posterior's tails,
/// with their weights.
std::pair<Tensor, ImportanceWeights> weighted_draws(const Evaluator& evaluator,
                                                    const RandomTensor& q) {
  const std::int64_t size = evaluator.model.start.size(0);
  const std::int64_t work = evaluator.is_recorded()
                                ? evaluator.replay(Part::density).schedule().operations / 10
                            : is_of_one_draw(evaluator.model) ? 50'000
                                                              : rows_of(evaluator.data);
  const std::int64_t count =
      2 * std::clamp<std::int64_t>(50'000'000 / (work + 20 * size), 100, 20'000);
  const Tensor theta = q->sample(count);
  const Tensor centre = q->sample(1000).mean(0);
  const double widening = 1 + std::min(1.0, 1.5 / std::sqrt(size));
  theta.slice(0, count / 2).sub_(centre).mul_(widening).add_(centre);
  const Tensor proposal =
      torch::logaddexp(log_q(q, theta).nan_to_num(-HUGE_VAL, HUGE_VAL, -HUGE_VAL),
                       (log_q(q, centre + (theta - centre) / widening) -
                        static_cast<double>(size) * std::log(widening))
                           .nan_to_num(-HUGE_VAL, HUGE_VAL, -HUGE_VAL));
  const Tensor ratios = -evaluator(Part::density, theta).squeeze(1) - proposal;
  return {theta, smooth_importance(ratios.masked_fill(~ratios.isfinite(), -HUGE_VAL).unsqueeze(1))};
}

/// Systematic resampling, in a random order.
Tensor resampled(const Tensor& theta, const Tensor& weights) {
  const Tensor levels = (normal({kept_draws}).argsort().to(torch::kFloat64) + 0.5) / kept_draws;
  const Tensor chosen = torch::searchsorted(weights.cumsum(0), levels).clamp_max(theta.size(0) - 1);
  return theta.index_select(0, chosen.to(theta.device()));
}

/// The coordinates in which the slopes of the two log densities differ most.
std::string least_alike(const Evaluator& evaluator, const RandomTensor& q, const Tensor& draws) {
  const torch::AutoGradMode graph(true);
  const Tensor theta = draws.slice(0, 0, 64).detach().requires_grad_();
  const Tensor gaps = on_host(torch::autograd::grad({log_q(q, theta).sum()}, {theta})[0]) +
                      evaluator(Part::energy, theta).slice(1, 1);
  const Tensor scores = (gaps.nan_to_num() * on_host(draws).std(0)).square().mean(0);
  const std::vector<FreeCoordinate> coordinates = coordinates_of(evaluator.model);
  return worst_names(scores, scores.max().item<double>() / 4,
                     [&](auto j) { return coordinates[j].name; });
}

/// The values whose means or sds are clearly not those of `exact`, with their sds' ratios.
std::string clearly_off(const Posterior& fitted, const Posterior& exact, double least) {
  const Tensor ours = fitted.values().flatten(0, 1);
  const Tensor theirs = exact.values().flatten(0, 1);
  const Tensor ratios = ours.std(0) / theirs.std(0);
  const Tensor shifts = (ours.mean(0) - theirs.mean(0)) / theirs.std(0);
  const std::vector<std::string> names = fitted.names();
  return worst_names(torch::maximum((ratios - 1).abs(), shifts.abs() / 3).nan_to_num(), least,
                     [&](std::int64_t j) {
                       return text(std::setprecision(2), names[j], " (sd ",
                                   ratios[j].item<double>(), " times the right one, mean ",
                                   shifts[j].abs().item<double>(), " sds off)");
                     });
}

/// Returns whether the fit is sound.
bool review_by_importance(BlackBoxProblem& problem, BlackBoxFit& fit,
                          const ReviewOptions& options) {
  const auto [theta, weights] = weighted_draws(*problem.evaluator, fit.posterior);
  const Tensor shares = weights.log_weights.squeeze(1).exp();
  const double k = fit.summary.figures["pareto_k"] = weights.k.item<double>();
  const double worth = 1 / shares.square().sum().item<double>();
  const std::string reading = text("Pareto k is ", std::fixed, std::setprecision(2), k);
  std::vector<Message>& messages = fit.summary.messages;
  const bool is_reliable = k <= weights.most_k && worth >= static_cast<double>(theta.size(0)) / 50;
  if (is_reliable && worth >= 500) {
    const Posterior plain = fit.draws;
    fit.draws = ParameterDraws(problem.drawn(resampled(theta, shares).unsqueeze(0)));
    fit.summary.figures["effective_draws"] = worth;
    if (const std::string off = clearly_off(plain, fit.draws, 0.15); !off.empty())
      messages.push_back(info("corrected", reading, ", so the draws are corrected by importance ",
                              "sampling. The family itself is off in ", off));
  }
  if (is_reliable) return true;

  // In many dimensions k is high even for a good fit, so a sampler has the last word if it can.
  std::string names;
  if (options.may_sample) {
    const Tensor chains = quiet_draws(problem.evaluator, Part::energy, {.max_depth = 8});
    if (chains.defined() && diagnose_mixing(chains).bulk_size.min().item<double>() > 400) {
      names = clearly_off(fit.draws, problem.drawn(chains), 0.15);
      if (names.empty()) return true;
    }
  }
  if (names.empty() && options.has_gradient)
    names = least_alike(*problem.evaluator, fit.posterior, fit.draws.theta()[0]);
  messages.push_back(warning(
      "poor-fit", "the family is too far from the posterior to be corrected (", reading, ")",
      names.empty() ? "" : ", above all in ", names,
      ". Try NUTS, the full covariance or a flow, or write a hierarchy as a scale times standard "
      "normals"));
  return false;
}

}  // namespace

Tensor quiet_draws(const std::shared_ptr<const Evaluator>& evaluator, Part part,
                   const NutsOptions& options) {
  struct Quiet final : BlackBoxProblem {
    using BlackBoxProblem::BlackBoxProblem;
    Posterior drawn(const Tensor& theta) override {
      return Posterior({.named = [](const Tensor& /*theta*/) { return NamedTensors(); }}, theta);
    }
    void check_draws(FitSummary& /*summary*/) override {}
  };
  Quiet problem(evaluator, part);
  try {
    return run(problem, nuts(options)).posterior.theta();
  } catch (const NumericalError&) {
    return {};
  }
}

void review_fit(BlackBoxProblem& problem, BlackBoxFit& fit, const ReviewOptions& options) {
  const torch::NoGradGuard no_grad;
  const Tensor theta = fit.posterior->sample(kept_draws);
  problem.evaluator->check(theta.slice(0, 0, 2));
  fit.draws = ParameterDraws(problem.drawn(theta.unsqueeze(0)));
  std::vector<Message>& messages = fit.summary.messages;
  if (options.has_gradient) problem.report_route(messages);
  if (fit.summary.stop == FitSummary::Stop::callback) return;
  const bool is_sound = options.is_kl && review_by_importance(problem, fit, options);
  if (const auto collapse = is_sound ? std::nullopt : find_collapse(problem.model, on_host(theta)))
    return messages.push_back(*collapse);
  if (!options.has_gradient) return;
  if (const auto other = find_other_mode(problem, fit.draws.theta()[0])) messages.push_back(*other);
}

}  // namespace gvi::detail
