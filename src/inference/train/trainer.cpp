#include "inference/train/trainer.hpp"

#include <chrono>
#include <numbers>
#include <numeric>

#include "base/error.hpp"
#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/train/autograd_step.hpp"
#include "inference/train/cluster.hpp"

namespace gvi {

double cosine_schedule(double progress) {
  return 0.5 * (1 + std::cos(std::numbers::pi * progress));
}

double constant_schedule(double /*progress*/) { return 1; }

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
  Trainer(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options)
      : step_(step),
        plan_(plan),
        options_(options),
        gradients_(step),
        order_(rows),
        steps_per_epoch_((rows + plan.batch_size - 1) / plan.batch_size),
        optimiser_(options.optimiser({.parameters = step.parameters,
                                      .rows = rows,
                                      .steps = plan.epochs * steps_per_epoch_})) {
    for (const NamedTensors& tensors : {step.parameters, step.buffers, optimiser_->state()}) {
      for (const auto& [name, tensor] : tensors) {
        live_.names.push_back(name);
        live_.tensors.push_back(tensor.detach());
      }
    }
  }

  FitSummary run() {
    const auto start = Clock::now();
    auto checkpointed = start;
    if (options_.resume) restore(*options_.resume);
    snapshot();
    FitSummary summary;
    while (epochs_done() < plan_.epochs && summary.stop == FitSummary::Stop::completed) {
      try {
        run_epoch();
        // Snapshots fall on fixed epochs, so that a retry does not depend on the clock.
        const std::int64_t interval = 1 + steps_between_snapshots / steps_per_epoch_;
        if (epochs_done() % interval == 0 || epochs_done() == plan_.epochs) snapshot();
      } catch (const NumericalError& error) {
        add_message(summary, retry(text("step ", count_, ": ", error.what())));
        continue;
      }
      bool stop = false;
      together(options_.cluster, [&] {
        stop = options_.on_epoch && !options_.on_epoch(live_.history, plan_.epochs);
      });
      stop = on_any_rank(options_.cluster, stop);
      if (stop && epochs_done() < plan_.epochs) summary.stop = FitSummary::Stop::callback;
      const bool due = stop || epochs_done() == plan_.epochs ||
                       seconds_since(checkpointed) >= options_.checkpoint_seconds;
      together(options_.cluster, [&] {
        if (!options_.on_checkpoint || !due || !finite()) return;
        options_.on_checkpoint(copy());
        checkpointed = Clock::now();
      });
    }
    summary.history = live_.history;
    summary.steps = epochs_done() * steps_per_epoch_;
    summary.batch_size = plan_.batch_size;
    summary.estimator = plan_.estimator;
    summary.fused = plan_.fused();
    summary.plan = plan_;
    summary.seconds = seconds_since(start);
    return summary;
  }

 private:
  std::int64_t epochs_done() const { return std::ssize(live_.history); }

  void run_epoch() {
    const std::uint64_t seed = mix(mix(options_.seed, 1), epochs_done());
    for (std::size_t i = 0; i < order_.size(); ++i) {  // Fisher-Yates, inside out
      const std::size_t j = ((mix(seed, i) >> 32U) * (i + 1)) >> 32U;
      order_[i] = order_[j];
      order_[j] = static_cast<std::int64_t>(i);
    }
    const RandomScope scope(seed);
    const auto rows = std::ssize(order_);
    const auto all_steps = static_cast<double>(plan_.epochs * steps_per_epoch_);
    count_ = epochs_done() * steps_per_epoch_;
    Epoch epoch;
    for (std::int64_t start = 0; start < rows; start += plan_.batch_size) {
      const double rate = options_.learning_rate * live_.rate_factor *
                          options_.schedule(static_cast<double>(count_++) / all_steps);
      const std::int64_t size = std::min(plan_.batch_size, rows - start);
      const StepValue value = step_.gradient(std::span(order_).subspan(start, size));
      if (!std::isfinite(value.total())) {
        throw NumericalError(std::isfinite(value.loss) ? "the divergence is not finite"
                                                       : "the loss is not finite");
      }
      {
        const torch::NoGradGuard no_grad;
        optimiser_->update(rate, count_);
      }
      gradients_.zero();
      step_.project();
      const double share = static_cast<double>(size) / static_cast<double>(rows);
      epoch.loss += share * value.loss;
      epoch.divergence += share * value.divergence;
    }
    live_.history.push_back(epoch);
  }

  bool finite() const {
    return std::ranges::all_of(live_.tensors,
                               [](const Tensor& t) { return t.isfinite().all().item<bool>(); });
  }

  TrainingState copy() const {
    TrainingState state = live_;
    for (Tensor& t : state.tensors) t = t.clone();
    return state;
  }

  void snapshot() {
    if (!finite()) throw NumericalError("a parameter or its gradient is not finite");
    good_ = copy();
  }

  std::vector<Tensor> in_live_order(const TrainingState& state) const {
    if (state.names.empty() || state.names == live_.names) return state.tensors;
    std::vector<Tensor> ordered;
    for (const std::string& name : live_.names) {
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
    const auto shape = [](const Tensor& t) { return t.sizes(); };
    if (!std::ranges::equal(saved, live_.tensors, {}, shape, shape) ||
        std::ssize(state.history) > plan_.epochs) {
      refuse("gvi::fit: the state to resume from belongs to another model or run");
    }
    for (std::size_t i = 0; i < saved.size(); ++i) live_.tensors[i].copy_(saved[i]);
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
  AttachedGradients gradients_;
  std::vector<std::int64_t> order_;
  std::int64_t steps_per_epoch_;
  std::unique_ptr<Optimiser> optimiser_;
  std::int64_t count_ = 0;
  TrainingState live_;  // its tensors are the model's and the optimiser's own
  TrainingState good_;
};

}  // namespace

FitSummary train(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options) {
  positive("gvi::fit", "epochs", plan.epochs);
  positive("gvi::fit", "batch_size", plan.batch_size);
  positive("gvi::fit", "learning_rate", options.learning_rate);
  require(options.checkpoint_seconds >= 0, "gvi::fit", "checkpoint_seconds",
          options.checkpoint_seconds, "at least 0");
  if (!options.schedule || !options.optimiser)
    refuse("gvi::fit: the schedule or the optimiser is empty");
  return Trainer(step, rows, plan, options).run();
}

}  // namespace detail
}  // namespace gvi
