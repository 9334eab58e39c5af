// Stochastic variational inference for a network: the usual way to fit a family.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "gvi/train/algorithm.hpp"
#include "gvi/train/optimiser.hpp"

namespace gvi {

/// A multiplier, as for the learning rate, given the share of the steps already taken.
using Schedule = std::function<double(double progress)>;

double cosine_schedule(double progress);
double constant_schedule(double progress);
/// Rises from 0 to 1 over the first `share` of the steps, and stays there.
Schedule warm_up(double share);

struct FitOptions {
  std::int64_t epochs = 0;  // 0 suits the data's size
  /// 0 suits the data's size. It grows if BatchNorm1d would get a last batch of one row.
  std::int64_t batch_size = 0;
  double learning_rate = 0.01;
  Schedule schedule = cosine_schedule;
  Estimator estimator = Estimator::automatic;
  std::int64_t draws = 0;  // per step; 0 suits the estimator
  std::uint64_t seed = 0;
  /// As in RunControl, as are the next four.
  std::function<bool(const std::vector<Epoch>& history, std::int64_t epochs)> on_epoch = {};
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

/// Steps on shuffled minibatches, by the options' optimiser. The callbacks, `resume` and the
/// cluster are then the run's to set, and `weights` and `output_dim` the problem's.
AlgorithmFactory stochastic_vi(const FitOptions& options = {});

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
