#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gvi/message.hpp"
#include "gvi/nn/forward.hpp"
#include "gvi/objective.hpp"
#include "gvi/train/optimiser.hpp"
#include "gvi/train/plan.hpp"

namespace gvi {

/// A multiplier, as for the learning rate, given the share of the steps already taken.
using Schedule = std::function<double(double progress)>;

double cosine_schedule(double progress);
double constant_schedule(double progress);
/// Rises from 0 to 1 over the first `share` of the steps, and stays there.
Schedule warm_up(double share);

/// An epoch's mean terms, per row.
struct Epoch {
  double loss = 0;
  double divergence = 0;

  double total() const { return loss + divergence; }
};

/// All that training needs to go on exactly as if it had never stopped.
struct TrainingState {
  std::vector<Epoch> history;
  double rate_factor = 1;       // below 1 after a retry
  std::vector<Tensor> tensors;  // the parameters and buffers, then the optimiser's state
  std::vector<std::string> names =
      {};  // one for each tensor; without them, tensors match by position
};

/// Processes that train one model together, each on its own shard of the rows. Every rank makes the
/// same call, with the same starting parameters, and an objective over all ranks' rows.
struct Cluster {
  int rank = 0;
  int size = 1;
  /// Replaces a contiguous float32 or float64 CPU tensor with its sum over ranks.
  std::function<void(const Tensor&)> sum = {};
};

struct FitOptions {
  std::int64_t epochs = 0;  // 0 suits the data's size
  /// 0 suits the data's size. It grows if BatchNorm1d would get a last batch of one row.
  std::int64_t batch_size = 0;
  double learning_rate = 0.01;
  Schedule schedule = cosine_schedule;
  Estimator estimator = Estimator::automatic;
  std::int64_t draws = 0;  // per step; 0 suits the estimator
  std::uint64_t seed = 0;
  /// Called after each epoch with the history so far. Return false to stop.
  std::function<bool(const std::vector<Epoch>& history, std::int64_t epochs)> on_epoch = {};
  /// Called every `checkpoint_seconds`, on stopping, and with the last good state on failure.
  std::function<void(const TrainingState&)> on_checkpoint = {};
  double checkpoint_seconds = 30;
  std::optional<TrainingState> resume = {};
  Cluster cluster = {};  // batch_size then counts rows over all ranks
  /// By default, natural_gradient() for a GP's last layer or a small linear model, if its
  /// covariance is full; else adam().
  OptimiserFactory optimiser = {};
  /// Multiplies the divergence's weight, and may be 0. The history shows the full weight.
  Schedule divergence_schedule = constant_schedule;
  Tensor weights = {};  // [rows], from 0: a row of weight 2 counts as two
  /// Rows that are scored after each epoch. The fit then ends with the best epoch's weights. In a
  /// cluster, every rank gives the same ones.
  Data validation = {};
  std::int64_t patience = 0;  // stop after this many epochs with no better score; 0 never does
  /// With a target for each time step or pixel, the dimension that holds one's outputs: 1, as in
  /// `[rows, classes, height, width]`, or -1. With 0, the shapes must tell.
  std::int64_t output_dim = 0;
};

struct FitSummary {
  enum class Stop : std::uint8_t { completed, callback, patience };

  Stop stop = Stop::completed;
  std::vector<Epoch> history;
  std::int64_t steps = 0;
  double seconds = 0;
  std::vector<Message> messages = {};  // things that a user should hear about
  Plan plan = {};                      // what ran fused, and why the rest did not
  /// Each epoch's score on the validation rows: the predictive's under the log loss and the other
  /// scores that apply to it, and else the expected loss.
  std::vector<double> validation_scores = {};
  std::int64_t best_epoch = 0;  // from 1; 0 if there were no validation rows
};

/// Minimises `objective` over shuffled minibatches. NaN marks a missing target. The seed
/// covers gvi's own draws; a layer such as Dropout still uses LibTorch's generator.
///
/// If the objective stops being finite, training goes back to the last good state with a smaller
/// step. If that keeps failing, or a robust loss collapses the noise, it throws NumericalError.
FitSummary fit(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options = {});

/// The plan that fit() would follow, with nothing trained.
Plan make_plan(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options = {});

}  // namespace gvi
