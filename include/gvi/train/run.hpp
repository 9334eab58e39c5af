// The one loop that drives every algorithm. It alone reports progress, stops on request, saves and
// restores state, retries after a numerical failure, and keeps ranks in step.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gvi/message.hpp"
#include "gvi/train/plan.hpp"
#include "gvi/train/posterior.hpp"

namespace gvi {

/// An epoch's mean terms, per row. A sampler gives its loss and minus its log prior.
struct Epoch {
  double loss = 0;
  double divergence = 0;

  double total() const { return loss + divergence; }
};

/// All that a run needs to go on exactly as if it had never stopped.
struct TrainingState {
  std::vector<Epoch> history;
  double rate_factor = 1;       // below 1 after a retry
  std::vector<Tensor> tensors;  // the algorithm's state
  /// One for each tensor. Without them, tensors match by position, and the optimiser is Adam.
  std::vector<std::string> names = {};
};

/// Processes that solve one problem together. Every rank makes the same call, with the same
/// starting parameters. In a fit each has a shard of the rows, and an objective over all of them.
struct Cluster {
  int rank = 0;
  int size = 1;
  /// Replaces a contiguous float32 or float64 CPU tensor with its sum over ranks.
  std::function<void(const Tensor&)> sum = {};
};

/// How a run is watched, stopped and resumed. None of it changes the answer.
struct RunControl {
  /// Called after each epoch with the share of the work that is done. Return false to stop.
  std::function<bool(double share)> on_progress = {};
  /// The same, with the history so far and the most epochs that there will be.
  std::function<bool(const std::vector<Epoch>& history, std::int64_t epochs)> on_epoch = {};
  /// Called every `checkpoint_seconds`, at the end, and with the last good state on failure.
  std::function<void(const TrainingState&)> on_checkpoint = {};
  double checkpoint_seconds = 30;
  std::optional<TrainingState> resume = {};
  OnMessage on_message = {};
  std::function<void(const Plan&)> on_plan = {};  // called once, before the first epoch
  int workers = 1;                                // threads that may run chains side by side
  Cluster cluster = {};
};

/// What a run did, and what it found.
struct FitSummary {
  enum class Stop : std::uint8_t { completed, callback, patience };

  Stop stop = Stop::completed;
  std::vector<Epoch> history = {};
  std::int64_t steps = 0;
  double seconds = 0;
  std::vector<Message> messages = {};  // things that a user should hear about
  Plan plan = {};                      // what ran fused, and why the rest did not
  /// Each epoch's score on the validation rows: the predictive's under the log loss and the other
  /// scores that apply to it, and else the expected loss.
  std::vector<double> validation_scores = {};
  std::int64_t best_epoch = 0;                 // from 1; 0 if there were no validation rows
  std::map<std::string, double> figures = {};  // an algorithm's own, such as "acceptance"
  Posterior posterior = {};                    // empty if a sampler was stopped
  std::map<std::string, Tensor> tensors = {};  // an algorithm's own
};

/// A callback asked to stop, so there is no answer yet.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Algorithm;
class Problem;
struct Team;

/// Sets an algorithm up for a problem. Both arguments outlive it.
using AlgorithmFactory = std::function<std::unique_ptr<Algorithm>(Problem&, const Team&)>;

/// Solves `problem`. If an epoch throws NumericalError and the algorithm allows it, the run goes
/// back to the last good state with a smaller step, and throws only if that keeps failing.
FitSummary run(Problem& problem, const AlgorithmFactory& algorithm, const RunControl& control = {});

}  // namespace gvi
