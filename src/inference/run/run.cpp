#include <chrono>
#include <set>

#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/run/cluster.hpp"
#include "inference/run/state.hpp"

namespace gvi {
namespace detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double retry_factor = 0.25;
constexpr double least_rate_factor = 0.01;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// An epoch's draws depend on the seed and its number alone, so there is no generator state to
/// save.
class Run {
 public:
  Run(Algorithm& algorithm, const RunControl& control, FitSummary& summary)
      : algorithm_(algorithm), control_(control), summary_(summary) {
    if (retries()) note_unbounded();
    if (control.resume) restore(*control.resume);
    if (retries()) snapshot();
  }

  void take_epochs() {
    while (!is_finished() && summary_.stop == FitSummary::Stop::completed) {
      try {
        take_epoch();
      } catch (const NumericalError& error) {
        if (!retries()) throw;
        retry(error.what());
        continue;
      }
      const bool stops = is_asked_to_stop();
      if (stops && !is_finished()) summary_.stop = FitSummary::Stop::callback;
      const bool is_due =
          stops || is_finished() || seconds_since(saved_) >= control_.checkpoint_seconds;
      if (on_any_rank(control_.cluster, control_.on_checkpoint && is_due)) checkpoint();
    }
    if (is_finished() && done() < algorithm_.epochs) summary_.stop = FitSummary::Stop::patience;
  }

 private:
  std::int64_t done() const { return std::ssize(summary_.history); }
  bool is_finished() const { return done() >= algorithm_.epochs || algorithm_.has_settled(done()); }
  bool retries() const { return algorithm_.retry_epochs > 0; }

  void take_epoch() {
    const std::uint64_t seed = mix(mix(algorithm_.seed, 1), done());
    const RandomScope scope(seed);
    summary_.history.push_back(algorithm_.step({done(), seed, rate_factor_}));
    // Snapshots fall on fixed epochs, so that a retry does not depend on the clock.
    if (retries() && (done() % algorithm_.retry_epochs == 0 || is_finished())) snapshot();
  }

  bool is_asked_to_stop() const {
    const double share = static_cast<double>(done()) / static_cast<double>(algorithm_.epochs);
    bool stops = false;
    together(control_.cluster, [&] {
      stops = (control_.on_epoch && !control_.on_epoch(summary_.history, algorithm_.epochs)) ||
              (control_.on_progress && !control_.on_progress(share));
    });
    return on_any_rank(control_.cluster, stops);
  }

  void checkpoint() {
    const TrainingState state = copy();
    together(control_.cluster, [&] {
      if (control_.on_checkpoint && (!retries() || is_finite(state))) control_.on_checkpoint(state);
    });
    saved_ = Clock::now();
  }

  /// A buffer such as an attention mask may hold infinities from the start.
  void note_unbounded() {
    for (const auto& [name, tensor] : algorithm_.state()) {
      if (!tensor.requires_grad() && tensor.isinf().any().item<bool>()) unbounded_.insert(name);
    }
  }

  bool is_finite(const TrainingState& state) const {
    for (std::size_t i = 0; i < state.tensors.size(); ++i) {
      if (!unbounded_.contains(state.names[i]) && !state.tensors[i].isfinite().all().item<bool>())
        return false;
    }
    return true;
  }

  TrainingState copy() const {
    TrainingState state{.history = summary_.history, .rate_factor = rate_factor_, .tensors = {}};
    for (const auto& [name, tensor] : algorithm_.state()) {
      state.names.push_back(name);
      state.tensors.push_back(tensor.detach().clone());
    }
    return state;
  }

  void snapshot() {
    TrainingState state = copy();
    if (!is_finite(state)) throw NumericalError("a parameter or its gradient is not finite");
    good_ = std::move(state);
  }

  std::vector<Tensor> in_own_order(const TrainingState& state) const {
    if (state.names.empty()) return state.tensors;
    std::vector<Tensor> ordered;
    for (const auto& [name, tensor] : algorithm_.state()) {
      const auto at = std::ranges::find(state.names, name) - state.names.begin();
      if (at == std::ssize(state.names) || state.names.size() != state.tensors.size())
        refuse_state(": it has no ", name);
      ordered.push_back(state.tensors[at]);
    }
    if (ordered.size() != state.tensors.size()) refuse_state();
    return ordered;
  }

  void restore(const TrainingState& state) {
    if (std::ssize(state.history) > algorithm_.epochs) refuse_state();
    const torch::NoGradGuard no_grad;
    algorithm_.restore(in_own_order(state));
    summary_.history = state.history;
    rate_factor_ = state.rate_factor;
  }

  void retry(const char* cause) {
    restore(good_);
    if (good_.rate_factor * retry_factor < least_rate_factor) {
      if (control_.on_checkpoint) control_.on_checkpoint(good_);
      throw NumericalError(text("gvi::fit: ", cause, ". Smaller steps did not help; the model is ",
                                "left as it was after ", done(), " epochs"));
    }
    rate_factor_ = good_.rate_factor *= retry_factor;
    summary_.messages.push_back(info("retry", cause, "; went back to epoch ", done(),
                                     " with a learning rate of ",
                                     algorithm_.learning_rate * rate_factor_));
  }

  Algorithm& algorithm_;
  const RunControl& control_;
  FitSummary& summary_;
  double rate_factor_ = 1;
  TrainingState good_;
  std::set<std::string> unbounded_;
  Clock::time_point saved_ = Clock::now();
};

}  // namespace
}  // namespace detail

void Algorithm::restore(const std::vector<Tensor>& saved) { detail::copy_state(state(), saved); }

FitSummary run(Problem& problem, const AlgorithmFactory& algorithm, const RunControl& control) {
  detail::require(control.checkpoint_seconds >= 0, "gvi::run", "checkpoint_seconds",
                  control.checkpoint_seconds, "at least 0");
  const Team team{.workers = std::max(control.workers, 1), .cluster = control.cluster};
  std::unique_ptr<Algorithm> solver = algorithm ? algorithm(problem, team) : nullptr;
  if (!solver) detail::refuse("gvi::run: there is no algorithm");
  if (control.on_plan) control.on_plan(solver->plan);
  const auto start = detail::Clock::now();
  FitSummary summary{.plan = solver->plan};
  detail::Run(*solver, control, summary).take_epochs();
  summary.seconds = detail::seconds_since(start);
  summary.steps = std::ssize(summary.history);
  if (summary.stop != FitSummary::Stop::callback || solver->finishes_early) {
    const RandomScope scope(detail::mix(solver->seed, 3));
    summary.posterior = solver->finish(summary);
  }
  solver.reset();  // which gives the problem's modules back
  if (summary.posterior.theta().defined()) problem.check_draws(summary);
  std::ranges::for_each(summary.messages, detail::listener(control.on_message));
  return summary;
}

}  // namespace gvi
