#include "inference/blackbox/minimise.hpp"

#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/placed_family.hpp"
#include "inference/blackbox/review.hpp"
#include "inference/network/review.hpp"
#include "inference/posterior/diagnostics.hpp"
#include "inference/problem/autograd_step.hpp"
#include "inference/problem/descent.hpp"
#include "inference/problem/metric.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {
namespace {

constexpr int most_rounds = 8;
constexpr std::int64_t most_placed = 2000;  // a place has a dense matrix

constexpr std::int64_t most_whole_rows = 16'384;

/// A named prior through the model's tape. Its draws, which some divergences need, are a sampler's.
struct ReplayedPrior final : PriorModule<ReplayedPrior> {
  explicit ReplayedPrior(std::shared_ptr<const Evaluator> evaluator)
      : evaluator(std::move(evaluator)) {}
  void pretty_print(std::ostream& out) const override { out << evaluator->model.prior.describe(); }

  Tensor log_density(const Tensor& x) const override {
    return -evaluator->differentiable(Evaluator::Part::prior, x.squeeze(1)).view({-1, 1, 1});
  }
  Tensor sample(std::int64_t count, const Tensor& like) const override {
    if (!pool->defined()) {
      const Tensor chains = quiet_draws(evaluator, Evaluator::Part::prior, {.max_depth = 7});
      if (!chains.defined() || diagnose_mixing(chains).r_hat.max().item<double>() > 1.05)
        refuse("it needs draws from the prior, which is improper or too hard to sample");
      *pool = chains.flatten(0, 1);
    }
    const Tensor chosen =
        torch::special_ndtr(normal({count})).mul(pool->size(0) - 1).to(torch::kLong);
    return beside(like, pool->index_select(0, chosen)).unsqueeze(1);
  }

  std::shared_ptr<const Evaluator> evaluator;
  std::shared_ptr<Tensor> pool = std::make_shared<Tensor>();  // which clones share
};

std::string obstacle_to_tape(const Data& data, const BlackBoxOptions& options,
                             const BlackBoxObjective& objective) {
  if (objective.place) return "its loss is not used";
  if (options.gradient == Gradient::score_function) return "its loss may have no derivative";
  const std::int64_t batch = options.fit.batch_size > 0 ? options.fit.batch_size : most_whole_rows;
  return rows_of(data) > batch ? "it is fitted on batches of rows" : "";
}

Plan checked_plan(const BlackBoxProblem& problem, const BlackBoxOptions& options,
                  const BlackBoxObjective& objective) {
  if (!objective.divergence && options.gradient == Gradient::score_function) {
    refuse("gvi::discrepancy_vi: score-function gradients are for GVI only");
  }
  require(options.fit.cluster.size == 1, "gvi::fit", "the cluster's size", options.fit.cluster.size,
          "1 for a black-box model");
  if (options.fit.estimator != Estimator::automatic &&
      options.fit.estimator != Estimator::weights) {
    refuse(
        "gvi::fit: a black-box model's parameters can only be drawn whole, so it takes no other "
        "estimator");
  }
  const std::int64_t rows = rows_of(problem.data);
  Plan plan{.draws = options.fit.draws == 0 ? objective.draws : options.fit.draws,
            .batch_size = options.fit.batch_size,
            .epochs = options.fit.epochs,
            .decisions = problem.decisions()};
  if (plan.batch_size == 0)
    plan.batch_size = problem.evaluator->is_recorded() ? rows : std::min<std::int64_t>(rows, 1024);
  if (plan.epochs == 0)
    plan.epochs = std::max<std::int64_t>(2, 3000 * std::min(plan.batch_size, rows) / rows);
  const std::int64_t least = options.gradient == Gradient::score_function ? 2 : 1;
  require(plan.draws >= least, "gvi::fit", "draws", plan.draws, text("at least ", least));

  if (options.fit.weights.defined() || options.fit.validation.x.defined())
    refuse("gvi::fit: a black-box model takes neither row weights nor validation rows");
  return plan;
}

/// A black-box model with a family, and with what is minimised over that.
class Minimiser final : public BlackBoxProblem {
 public:
  Minimiser(const BlackBoxModel& given, const Data& rows, BlackBoxOptions options,
            BlackBoxObjective objective, const std::string& obstacle = {})
      : BlackBoxProblem(given, rows, 1,
                        obstacle.empty() ? obstacle_to_tape(rows, options, objective) : obstacle),
        options_(std::move(options)),
        objective_(std::move(objective)),
        plan_(checked_plan(*this, options_, objective_)),
        rows_(rows_of(data)),
        prior_(has_named_prior(model) ? Prior(std::make_shared<ReplayedPrior>(evaluator))
                                      : model.prior) {}

  std::unique_ptr<Energy> energy() override {
    if (objective_.divergence.as<KlDivergenceImpl>() == nullptr)
      refuse("a sampler needs the KL divergence: under ", objective_.divergence.describe(),
             " the posterior has no density to follow");
    return BlackBoxProblem::energy();
  }

  std::unique_ptr<Descent> descent(const FitOptions& fit) override {
    struct Ready final : Descent {
      void begin() override {}
    };
    options_.fit = fit;
    plan_ = checked_plan(*this, options_, objective_);
    start_once();
    auto made = std::make_unique<Ready>();
    made->plan = plan_;
    made->rows = rows_;
    made->optimiser = fit.optimiser;
    // A whole batch keeps its order, as a parameter may belong to each row.
    made->step = std::make_unique<AutogradStep>(
        trainable_parameters(*block_->family().ptr()), data,
        [this](const Data& some, const Tensor& /*weights*/) {
          return terms(block_, plan_.batch_size >= rows_ ? data : some);
        },
        [this] { project(block_); });
    return made;
  }

  Posterior fitted() override {
    start_once();
    result_ = plain_block();
    Posterior::Source own = source();
    own.family = result_.ptr();
    own.draw = [block = result_](std::int64_t count) { return block->sample(count); };
    return Posterior(own);
  }

  /// Runs one round of steps after another, each with a stride that suits the distance left.
  BlackBoxFit settle() {
    FitOptions fit = options_.fit;
    const RandomScope scope(fit.seed);
    choose_start();
    const bool repeats = fit.epochs == 0 && !fit.on_checkpoint && !fit.resume;
    FitSummary all;
    double stride = 1;
    for (int round = 1;; ++round) {
      const FitSummary summary = run(*this, stochastic_vi(fit), control_of(fit));
      append(summary, all);
      if (summary.stop != FitSummary::Stop::completed || objective_.place) break;
      auto* family = block_->family().as<PlacedFamily>();
      const double left = family != nullptr ? distance_left(*family) : 0;
      if (left > 0 && repeats && round < most_rounds) {
        stride =
            family->shift.abs().max().item<double>() > 3 ? 5 * stride : std::max(1.0, stride / 25);
        family->set_stride(stride);
        fit.seed = mix(fit.seed, round);
        continue;
      }
      if (left > 0) {
        all.messages.push_back(
            warning("not-converged", "after ", all.steps,
                    " steps the posterior has not settled. Give a better start or more "
                    "epochs, and check that the loss and the prior pin every parameter down"));
      } else if (objective_.divergence && (!repeats || family == nullptr)) {
        for (const Message& message : review_descent(summary, fit.schedule, model.loss_weight))
          all.messages.push_back(message);
      }
      break;
    }
    BlackBoxFit found{.posterior = result_, .summary = all};
    // The paper's baselines are run for their own sake, so they only get their draws.
    if (!objective_.divergence) {
      found.draws = ParameterDraws(drawn(result_->sample(4000).detach().unsqueeze(0)));
      return found;
    }
    review_fit(*this, found,
               {.is_kl = objective_.divergence.as<KlDivergenceImpl>() != nullptr,
                .has_gradient = options_.gradient != Gradient::score_function,
                .may_sample = evaluator->is_recorded() && model.start.size(0) <= most_placed});
    return found;
  }

 private:
  Terms terms(const RandomTensor& block, const Data& batch) const {
    const bool replays = evaluator->is_recorded() && plan_.batch_size >= rows_;
    return objective_.terms({model, replays ? evaluator.get() : nullptr, block, batch, plan_.draws,
                             static_cast<double>(rows_)});
  }

  void start_once() {
    const RandomScope scope(options_.fit.seed);
    if (block_.is_empty()) choose_start();
  }

  bool locates() const { return options_.locate && options_.gradient != Gradient::score_function; }

  void project(const RandomTensor& block) const {
    if (objective_.divergence) objective_.divergence->project(block);
  }

  RandomTensor block_of(const FamilyFactory& family, double scale) const {
    RandomTensor block(model.start,
                       BlockOptions{.family = family, .prior = prior_, .initial_scale = scale});
    project(block);
    return block;
  }

  RandomTensor block_at(const Place& place, double scale) const {
    return block_of(
        [&](const Tensor& mean, double base_scale) -> Family {
          return std::make_shared<PlacedFamily>(options_.family, place, mean, base_scale);
        },
        scale);
  }

  /// The rows in batch number `k` of an even deal.
  Data batch(std::int64_t k) const {
    const std::int64_t count = (rows_ + plan_.batch_size - 1) / plan_.batch_size;
    const auto part = [&](const Tensor& t) {
      return t.defined() ? t.slice(0, k % count, std::nullopt, count) : t;
    };
    return {.x = part(data.x), .y = part(data.y)};
  }

  double value_of(const RandomTensor& block) const {
    const torch::NoGradGuard no_grad;
    try {
      double total = 0;
      for (int k = 0; k < 4; ++k) total += terms(block, batch(k)).total.item<double>();
      return std::isnan(total) ? HUGE_VAL : total;
    } catch (const NumericalError&) {
      return HUGE_VAL;
    }
  }

  /// A mode can mislead, as in the neck of a funnel, so it must beat the model's own start.
  void choose_start() {
    const std::int64_t size = model.start.size(0);
    block_ = block_of(options_.family, options_.initial_scale);
    try {
      if (objective_.divergence) objective_.divergence->evaluate(block_);
    } catch (const std::invalid_argument& error) {
      refuse(objective_.divergence.describe(), " cannot work with ", block_->family().describe(),
             " and ", block_->prior().describe(), ": ", error.what());
    }
    // A state with no names holds a family in the model's own coordinates.
    if ((options_.fit.resume && options_.fit.resume->names.empty()) || size > most_placed) return;
    // A user's own family may have a range, or a type that the caller expects, so it is only
    // started elsewhere.
    const Family& family = block_->family();
    if (family.as<GaussianFamily>() == nullptr && !family.describe().starts_with("gvi::flow")) {
      const auto place =
          objective_.place || !locates() ? objective_.place : locate(*BlackBoxProblem::energy());
      if (!place) return;
      model.start = beside(model.start, place->centre);
      const RandomTensor moved = block_of(options_.family, options_.initial_scale);
      if (value_of(moved) < value_of(block_)) block_ = moved;
      return;
    }
    if (objective_.place) {
      block_ = block_at(*objective_.place, 1);
      return;
    }
    block_ = block_at({on_host(model.start.detach()), torch::eye(size, torch::kFloat64)},
                      options_.initial_scale);
    if (!locates()) return;
    try_place(locate(*BlackBoxProblem::energy()));
    if (evaluator->is_recorded()) try_place(sampled_place());
  }

  void try_place(const std::optional<Place>& place) {
    // Deep in a funnel's neck, rounding makes the objective look better than it is.
    if (!place || (place->root.diagonal() < 1e-11 * place->centre.abs()).any().item<bool>()) return;
    double best = value_of(block_);
    for (const double scale : {1.0, 0.3, 0.1}) {  // a skewed posterior can be far narrower
      const RandomTensor block = block_at(*place, scale);
      if (const double value = value_of(block); value <= best) {
        std::tie(block_, best) = std::tie(block, value);
        is_located_ = true;
      }
    }
  }

  /// From a short chain, which finds the bulk of a posterior that has no mode there.
  std::optional<Place> sampled_place() const {
    const std::int64_t size = model.start.size(0);
    if (size > 300) return std::nullopt;
    const Tensor chain = quiet_draws(evaluator, Evaluator::Part::energy,
                                     {.chains = 1,
                                      .warmup = 200,
                                      .draws = 100 + 4 * size,
                                      .max_depth = 7,
                                      .seed = options_.fit.seed});
    if (!chain.defined()) return std::nullopt;
    const Tensor slopes = (*evaluator)(Evaluator::Part::energy, chain[0]).slice(1, 1);
    Place place{chain[0].mean(0), lower_root(matched_root(chain[0], slopes))};
    return place.root.diagonal().log().isfinite().all().item<bool>() ? std::optional(place)
                                                                     : std::nullopt;
  }

  /// About how many sds the mean is from its optimum, by the objective's slope; 0 if noise could
  /// explain it.
  double distance_left(const PlacedFamily& family) const {
    constexpr std::int64_t count = 40;
    const torch::AutoGradMode graph(true);
    std::vector<Tensor> slopes(count);
    for (std::int64_t k = 0; k < count; ++k)
      slopes[k] = torch::autograd::grad({terms(block_, batch(k)).total * rows_}, {family.shift})[0];
    const Tensor in_shift = on_host(torch::cat(slopes));
    const Tensor in_theta = torch::linalg_solve_triangular(on_host(family.travel), in_shift,
                                                           /*upper=*/false, /*left=*/false);
    const Tensor draws = on_host(block_->sample(256).detach());
    const auto beyond_noise = [&](const Tensor& whitened) {
      const auto square = whitened.mean(0).square().sum().item<double>();
      return square <= 0.01 + 10 * whitened.var(0).sum().item<double>() / count ? 0
             : std::isnan(square)                                               ? HUGE_VAL
                                                                                : std::sqrt(square);
    };
    return std::max(beyond_noise(in_theta.mm((draws - draws.mean(0)).t()) / 16),
                    is_located_ ? beyond_noise(in_shift) : 0);
  }

  static void append(const FitSummary& round, FitSummary& all) {
    FitSummary earlier = std::exchange(all, round);
    all.history.insert(all.history.begin(), earlier.history.begin(), earlier.history.end());
    all.steps += earlier.steps;
    all.seconds += earlier.seconds;
    for (Message& message : earlier.messages) all.messages.push_back(std::move(message));
  }

  /// A built-in Gaussian family goes back into the model's own coordinates.
  RandomTensor plain_block() const {
    const auto* family = block_->family().as<PlacedFamily>();
    if (family == nullptr || family->base.as<GaussianFamily>() == nullptr) return block_;
    RandomTensor block = block_of(options_.family, options_.initial_scale);
    if (const auto q = family->gaussian()) block->family()->assign(*q);
    return block;
  }

  BlackBoxOptions options_;
  BlackBoxObjective objective_;
  Plan plan_;
  std::int64_t rows_;
  Prior prior_;
  RandomTensor block_ = nullptr;
  RandomTensor result_ = nullptr;
  bool is_located_ = false;
};

}  // namespace

BlackBoxFit minimise(const BlackBoxModel& model, const Data& data, const BlackBoxOptions& options,
                     const BlackBoxObjective& objective) {
  return with_sound_tape([&](const std::string& obstacle) {
    return Minimiser(model, data, options, objective, obstacle).settle();
  });
}

std::unique_ptr<Problem> problem_of(const BlackBoxModel& model, const Data& data,
                                    const BlackBoxOptions& options,
                                    const BlackBoxObjective& objective) {
  return std::make_unique<Minimiser>(model, data, options, objective);
}

}  // namespace gvi::detail
