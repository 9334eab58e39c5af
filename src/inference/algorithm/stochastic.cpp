#include "inference/algorithm/stochastic.hpp"

#include <chrono>
#include <numbers>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/algorithm/best_epoch.hpp"
#include "inference/problem/autograd_step.hpp"
#include "inference/run/cluster.hpp"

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

using Clock = std::chrono::steady_clock;

constexpr std::int64_t steps_between_snapshots = 500;
constexpr double retry_factor = 0.25;
constexpr double least_rate_factor = 0.01;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// An epoch's order and draws depend on the seed and its number alone, so there is no generator
/// state to save.
class Trainer {
 public:
  Trainer(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options,
          const Extras& extras)
      : step_(step),
        plan_(plan),
        options_(options),
        extras_(extras),
        gradients_(step),
        order_(extras.batches ? 0 : rows),
        steps_per_epoch_(extras.batches ? extras.steps_per_epoch
                                        : (rows + plan.batch_size - 1) / plan.batch_size),
        optimiser_((options.optimiser ? options.optimiser : adam())(
            {.parameters = step.parameters,
             .rows = rows,
             .steps = plan.epochs * steps_per_epoch_,
             .objective = extras.objective,
             .learning_rate = options.learning_rate,
             .evaluate = [this] { return evaluate_again(); },
             .divergence_factor = [this] { return step_.divergence_factor; },
             .is_exact = extras.is_exact})),
        best_(extras.validate
                  ? std::make_unique<BestEpoch>(step, plan.epochs, options.divergence_schedule)
                  : nullptr) {
    for (const NamedTensors& tensors :
         {step.parameters, step.buffers, best_ ? best_->state() : NamedTensors()}) {
      for (const auto& [name, tensor] : tensors) {
        live_.names.push_back(name);
        live_.tensors.push_back(tensor.detach());
        // A buffer such as an attention mask may hold infinities from the start.
        if (!tensor.requires_grad() && tensor.isinf().any().item<bool>()) unbounded_.insert(name);
      }
    }
  }

  FitSummary run() {
    const auto start = Clock::now();
    auto checkpointed = start;
    if (options_.resume) restore(*options_.resume);
    snapshot();
    FitSummary summary;
    while (!finished() && summary.stop == FitSummary::Stop::completed) {
      try {
        run_epoch();
        // Snapshots fall on fixed epochs, so that a retry does not depend on the clock.
        const std::int64_t interval = 1 + steps_between_snapshots / steps_per_epoch_;
        if (epochs_done() % interval == 0 || finished()) snapshot();
      } catch (const NumericalError& error) {
        summary.messages.push_back(retry(text("step ", count_, ": ", error.what())));
        continue;
      }
      bool stop = false;
      together(options_.cluster, [&] {
        stop = options_.on_epoch && !options_.on_epoch(live_.history, plan_.epochs);
      });
      stop = on_any_rank(options_.cluster, stop);
      if (stop && !finished()) summary.stop = FitSummary::Stop::callback;
      const bool due =
          stop || finished() || seconds_since(checkpointed) >= options_.checkpoint_seconds;
      together(options_.cluster, [&] {
        if (!options_.on_checkpoint || !due) return;
        if (const TrainingState state = copy(); is_finite(state)) options_.on_checkpoint(state);
        checkpointed = Clock::now();
      });
    }
    if (best_) {
      const std::span scores = best_->scores(epochs_done());
      summary.validation_scores.assign(scores.begin(), scores.end());
      summary.best_epoch = best_->best(epochs_done());
      if (scores[summary.best_epoch - 1] == BestEpoch::failed) {
        summary.messages.push_back(
            warning("validation-failed",
                    "no epoch had a finite validation score, so the last one's weights are "
                    "kept; look for wild values in the validation rows"));
      }
      best_->restore_weights();
      if (finished() && epochs_done() < plan_.epochs) summary.stop = FitSummary::Stop::patience;
    }
    summary.history = live_.history;
    summary.steps = epochs_done() * steps_per_epoch_;
    summary.plan = plan_;
    summary.seconds = seconds_since(start);
    return summary;
  }

 private:
  std::int64_t epochs_done() const { return std::ssize(live_.history); }

  bool finished() const {
    return epochs_done() == plan_.epochs ||
           (options_.patience > 0 &&
            epochs_done() - best_->best(epochs_done()) >= options_.patience);
  }

  void visit_shuffled_rows(std::uint64_t seed, const Extras::Visit& visit) {
    for (std::size_t i = 0; i < order_.size(); ++i) {  // Fisher-Yates, inside out
      const std::size_t j = ((mix(seed, i) >> 32U) * (i + 1)) >> 32U;
      order_[i] = order_[j];
      order_[j] = static_cast<std::int64_t>(i);
    }
    const auto rows = std::ssize(order_);
    for (std::int64_t start = 0; start < rows; start += plan_.batch_size)
      visit(std::span(order_).subspan(start, std::min(plan_.batch_size, rows - start)));
  }

  void run_epoch() {
    const std::uint64_t seed = mix(mix(options_.seed, 1), epochs_done());
    const RandomScope scope(seed);
    count_ = epochs_done() * steps_per_epoch_;
    Epoch sums;
    double rows = 0;
    const Extras::Visit visit = [&](std::span<const std::int64_t> batch) {
      const StepValue value = take_step(batch);
      const auto size = static_cast<double>(batch.size());
      sums.loss += size * value.loss;
      sums.divergence += size * value.divergence;
      rows += size;
    };
    extras_.batches ? extras_.batches(visit) : visit_shuffled_rows(seed, visit);
    if (rows == 0) refuse("gvi::fit: the loader gave no rows in epoch ", epochs_done() + 1);
    live_.history.push_back({.loss = sums.loss / rows, .divergence = sums.divergence / rows});
    if (best_) best_->record(epochs_done(), validation_score());
  }

  StepValue take_step(std::span<const std::int64_t> batch) {
    const auto all_steps = static_cast<double>(plan_.epochs * steps_per_epoch_);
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
      optimiser_->update(options_.learning_rate * live_.rate_factor * options_.schedule(progress),
                         count_);
    }
    gradients_.zero();
    step_.project();
    return value;
  }

  /// Averaged over the ranks, so that they choose the same epoch.
  double validation_score() const {
    const Tensor score = torch::zeros({1}, torch::kFloat64);
    together(options_.cluster, [&] { score.fill_(extras_.validate()); });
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

  bool is_finite(const TrainingState& state) const {
    for (std::size_t i = 0; i < state.tensors.size(); ++i) {
      if (!unbounded_.contains(state.names[i]) && !state.tensors[i].isfinite().all().item<bool>())
        return false;
    }
    return true;
  }

  TrainingState copy() const {
    TrainingState state = live_;
    for (const auto& [name, tensor] : optimiser_->state()) {
      state.names.push_back(name);
      state.tensors.push_back(tensor.detach());
    }
    for (Tensor& t : state.tensors) t = t.clone();
    return state;
  }

  void snapshot() {
    TrainingState state = copy();
    if (!is_finite(state)) throw NumericalError("a parameter or its gradient is not finite");
    good_ = std::move(state);
  }

  std::vector<Tensor> in_live_order(const TrainingState& state) const {
    std::vector<std::string> names = live_.names;
    for (const auto& [name, tensor] : optimiser_->state()) names.push_back(name);
    if (state.names.empty() || state.names == names) return state.tensors;
    std::vector<Tensor> ordered;
    for (const std::string& name : names) {
      const auto at = std::ranges::find(state.names, name) - state.names.begin();
      if (at == std::ssize(state.names) || state.names.size() != state.tensors.size()) {
        refuse(
            "gvi::fit: the state to resume from belongs to another model or optimiser: it has no ",
            name);
      }
      ordered.push_back(state.tensors[at]);
    }
    return ordered.size() == state.tensors.size() ? ordered : state.tensors;
  }

  void restore(const TrainingState& state) {
    const std::vector<Tensor> saved = in_live_order(state);
    const auto rest = saved.begin() + std::min(std::ssize(saved), std::ssize(live_.tensors));
    const auto shape = [](const Tensor& t) { return t.sizes(); };
    if (!std::ranges::equal(std::span(saved.begin(), rest), live_.tensors, {}, shape, shape) ||
        std::ssize(state.history) > plan_.epochs) {
      refuse("gvi::fit: the state to resume from belongs to another model or run");
    }
    const torch::NoGradGuard no_grad;
    optimiser_->restore({rest, saved.end()});
    for (std::size_t i = 0; i < live_.tensors.size(); ++i) live_.tensors[i].copy_(saved[i]);
    gradients_.zero();
    live_.history = state.history;
    live_.rate_factor = state.rate_factor;
  }

  Message retry(const std::string& cause) {
    restore(good_);
    if (good_.rate_factor * retry_factor < least_rate_factor) {
      if (options_.on_checkpoint) options_.on_checkpoint(good_);
      throw NumericalError(text("gvi::fit: ", cause, ". Smaller steps did not help; the model is ",
                                "left as it was after ", epochs_done(), " epochs"));
    }
    live_.rate_factor = good_.rate_factor *= retry_factor;
    return info("retry", cause, "; went back to epoch ", epochs_done(), " with a learning rate of ",
                options_.learning_rate * live_.rate_factor);
  }

  Step& step_;
  const Plan& plan_;
  const FitOptions& options_;
  const Extras& extras_;
  AttachedGradients gradients_;
  std::vector<std::int64_t> order_;
  std::int64_t steps_per_epoch_;
  std::unique_ptr<Optimiser> optimiser_;
  std::unique_ptr<BestEpoch> best_;
  std::int64_t count_ = 0;
  std::span<const std::int64_t> batch_;
  TrainingState live_;  // its tensors are the model's own; it lacks the optimiser's
  TrainingState good_;
  std::set<std::string> unbounded_;
};

}  // namespace

FitSummary train(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options,
                 const Extras& extras) {
  positive("gvi::fit", "epochs", plan.epochs);
  positive("gvi::fit", "batch_size", plan.batch_size);
  positive("gvi::fit", "learning_rate", options.learning_rate);
  require(options.checkpoint_seconds >= 0, "gvi::fit", "checkpoint_seconds",
          options.checkpoint_seconds, "at least 0");
  require(options.patience == 0 || (options.patience > 0 && extras.validate), "gvi::fit",
          "patience", options.patience, "0, or positive with validation rows");
  if (!options.schedule || !options.divergence_schedule) refuse("gvi::fit: a schedule is empty");
  return Trainer(step, rows, plan, options, extras).run();
}

}  // namespace detail
}  // namespace gvi
