// Stochastic variational inference: an optimiser's steps on shuffled minibatches.

#include <numbers>

#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/algorithm/best_epoch.hpp"
#include "inference/problem/autograd_step.hpp"
#include "inference/problem/descent.hpp"
#include "inference/run/cluster.hpp"
#include "inference/run/state.hpp"

namespace gvi {

double cosine_schedule(double progress) {
  return 0.5 * (1 + std::cos(std::numbers::pi * progress));
}

double constant_schedule(double /*progress*/) { return 1; }

Schedule warm_up(double share) {
  detail::require(share >= 0 && share <= 1, "gvi::warm_up", "share", share, "from 0 to 1");
  return [share](double progress) { return progress < share ? progress / share : 1; };
}

namespace detail {
namespace {

constexpr std::int64_t steps_between_snapshots = 500;

class StochasticVi final : public Algorithm {
 public:
  StochasticVi(Problem& problem, std::unique_ptr<Descent> descent, FitOptions options)
      : problem_(problem),
        options_(std::move(options)),
        descent_(std::move(descent)),
        step_(*descent_->step),
        gradients_(step_),
        order_(descent_->batches ? 0 : descent_->rows) {
    plan = descent_->plan;
    steps_per_epoch_ = descent_->batches ? descent_->steps_per_epoch
                                         : (descent_->rows + plan.batch_size - 1) / plan.batch_size;
    epochs = plan.epochs;
    seed = options_.seed;
    finishes_early = true;
    retry_epochs = 1 + steps_between_snapshots / steps_per_epoch_;
    learning_rate = options_.learning_rate;
    optimiser_ = (descent_->optimiser ? descent_->optimiser : adam())(
        {.parameters = step_.parameters,
         .rows = descent_->rows,
         .steps = epochs * steps_per_epoch_,
         .objective = descent_->objective,
         .learning_rate = learning_rate,
         .evaluate = [this] { return evaluate_again(); },
         .divergence_factor = [this] { return step_.divergence_factor; },
         .is_exact = descent_->is_exact});
    if (descent_->validate) best_.emplace(step_, epochs, options_.divergence_schedule);
    for (const NamedTensors& tensors :
         {step_.parameters, step_.buffers, best_ ? best_->state() : NamedTensors()})
      live_.insert(live_.end(), tensors.begin(), tensors.end());
  }

  Epoch step(const Turn& turn) override {
    count_ = turn.epoch * steps_per_epoch_;
    step_.begin_epoch();
    Epoch sums;
    double rows = 0;
    const Descent::Visit visit = [&](std::span<const std::int64_t> batch) {
      const StepValue value = take_step(batch, learning_rate * turn.rate_factor);
      const auto size = static_cast<double>(batch.size());
      sums.loss += size * value.loss;
      sums.divergence += size * value.divergence;
      rows += size;
    };
    try {
      descent_->batches ? descent_->batches(visit) : visit_shuffled_rows(turn.seed, visit);
    } catch (const NumericalError& error) {
      throw NumericalError(text("step ", count_, ": ", error.what()));
    }
    if (rows == 0) refuse("gvi::fit: the loader gave no rows in epoch ", turn.epoch + 1);
    if (best_) best_->record(turn.epoch + 1, validation_score());
    return {.loss = sums.loss / rows, .divergence = sums.divergence / rows};
  }

  NamedTensors state() const override {
    NamedTensors all = live_;
    std::ranges::copy(optimiser_->state(), std::back_inserter(all));
    return all;
  }

  void restore(const std::vector<Tensor>& saved) override {
    if (saved.size() < live_.size()) refuse_state();
    const std::span own(saved.data(), live_.size());
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (own[i].sizes() != live_[i].second.sizes()) refuse_state();
    }
    optimiser_->restore({saved.begin() + std::ssize(own), saved.end()});
    copy_state(live_, own);
    gradients_.zero();
  }

  bool has_settled(std::int64_t done) const override {
    return options_.patience > 0 && best_ && done - best_->best(done) >= options_.patience;
  }

  Posterior finish(FitSummary& summary) override {
    const auto done = std::ssize(summary.history);
    summary.steps = done * steps_per_epoch_;
    if (best_) {
      const std::span scores = best_->scores(done);
      summary.validation_scores.assign(scores.begin(), scores.end());
      summary.best_epoch = best_->best(done);
      if (scores[summary.best_epoch - 1] == BestEpoch::failed) {
        summary.messages.push_back(
            warning("validation-failed",
                    "no epoch had a finite validation score, so the last one's weights are "
                    "kept; look for wild values in the validation rows"));
      }
      best_->restore_weights();
    }
    descent_->end(summary);
    return problem_.fitted();
  }

 private:
  void visit_shuffled_rows(std::uint64_t key, const Descent::Visit& visit) {
    for (std::size_t i = 0; i < order_.size(); ++i) {  // Fisher-Yates, inside out
      const std::size_t j = ((mix(key, i) >> 32U) * (i + 1)) >> 32U;
      order_[i] = order_[j];
      order_[j] = static_cast<std::int64_t>(i);
    }
    const auto rows = std::ssize(order_);
    for (std::int64_t start = 0; start < rows; start += plan.batch_size)
      visit(std::span(order_).subspan(start, std::min(plan.batch_size, rows - start)));
  }

  StepValue take_step(std::span<const std::int64_t> batch, double rate) {
    const auto all_steps = static_cast<double>(plan.epochs * steps_per_epoch_);
    const double progress = std::min(static_cast<double>(count_++) / all_steps, 1.0);
    const double factor = step_.divergence_factor = options_.divergence_schedule(progress);
    require(factor >= 0, "gvi::fit", "the divergence's schedule", factor, "at least 0");
    const StepValue value = step_.gradient(batch_ = batch);
    if (!std::isfinite(value.total())) {
      throw NumericalError(std::isfinite(value.loss) ? "the divergence is not finite"
                                                     : "the loss is not finite");
    }
    {
      const torch::NoGradGuard no_grad;
      optimiser_->update(rate * options_.schedule(progress), count_);
    }
    gradients_.zero();
    step_.project();
    return value;
  }

  /// Averaged over the ranks, so that they choose the same epoch.
  double validation_score() const {
    const Tensor score = torch::zeros({1}, torch::kFloat64);
    together(options_.cluster, [&] { score.fill_(descent_->validate()); });
    if (options_.cluster.size > 1) options_.cluster.sum(score);
    return score.item<double>() / options_.cluster.size;
  }

  /// Every call within one step takes the same draws.
  double evaluate_again() {
    const RandomScope scope(mix(mix(options_.seed, 2), count_));
    gradients_.zero();
    const StepValue value = step_.gradient(batch_);
    return value.loss + step_.divergence_factor * value.divergence;
  }

  Problem& problem_;
  FitOptions options_;
  std::unique_ptr<Descent> descent_;
  Step& step_;
  AttachedGradients gradients_;
  std::vector<std::int64_t> order_;
  std::int64_t steps_per_epoch_;
  std::unique_ptr<Optimiser> optimiser_;
  std::optional<BestEpoch> best_;
  NamedTensors live_;  // the state, less the optimiser's
  std::int64_t count_ = 0;
  std::span<const std::int64_t> batch_;
};

}  // namespace
}  // namespace detail

AlgorithmFactory stochastic_vi(const FitOptions& options) {
  return [options](Problem& problem, const Team& team) {
    using namespace detail;
    FitOptions own = options;
    own.cluster = team.cluster;
    std::unique_ptr<Descent> descent = problem.descent(own);
    positive("gvi::fit", "epochs", descent->plan.epochs);
    positive("gvi::fit", "batch_size", descent->plan.batch_size);
    positive("gvi::fit", "learning_rate", own.learning_rate);
    require(own.patience == 0 || (own.patience > 0 && descent->validate), "gvi::fit", "patience",
            own.patience, "0, or positive with validation rows");
    if (!own.schedule || !own.divergence_schedule) refuse("gvi::fit: a schedule is empty");
    descent->begin();
    return std::make_unique<StochasticVi>(problem, std::move(descent), std::move(own));
  };
}

}  // namespace gvi
