#pragma once

#include "gvi/train/fit.hpp"
#include "gvi/train/predict.hpp"

// The posterior when the family is every distribution. Under KL at weight w, it is
//
//     q ∝ prior · exp(-Σ loss / w)
namespace gvi {

struct SampleOptions {
  std::int64_t chains = 4;
  std::int64_t draws = 32;  // kept from each chain, evenly through the later half of its steps
  std::int64_t steps = 0;   // of each chain, after its optimised start; 0 suits the data's size
  /// With every row in each step, chains follow microcanonical Langevin dynamics (Robnik et al.
  /// 2023). With fewer, they follow stochastic-gradient Langevin dynamics, which is rougher. 0
  /// takes every row unless that would be slow.
  std::int64_t batch_size = 0;
  double learning_rate = 0.01;  // for the start, and for minibatches
  /// The variance of a step's error in energy, per coordinate, which sets the step's size and so
  /// the bias. 0 means 5e-4 for a single layer, for accurate moments, and else 0.1, for
  /// predictions.
  double energy_error = 0;
  std::uint64_t seed = 0;
  Tensor weights = {};  // as in FitOptions, as are the next four
  std::int64_t output_dim = 0;
  std::function<void(const TrainingState&)> on_checkpoint = {};
  double checkpoint_seconds = 30;
  std::optional<TrainingState> resume = {};
  /// Called with the share of the work that is done. Return false to stop.
  std::function<bool(double share)> on_progress = {};
  /// Threads that run a Sequential's chains side by side. Like the next, it does not change the
  /// draws.
  int workers = 1;
  /// Ranks share out the chains. Each makes the same call, with all the rows, and gets all the
  /// draws.
  Cluster cluster = {};
  std::int64_t epochs = 0;  // if `steps` is 0, this may give them as passes over the rows
};

/// Langevin chains. The callbacks, `resume`, `workers` and the cluster are then the run's to set,
/// and `weights` and `output_dim` the problem's.
AlgorithmFactory langevin(const SampleOptions& options = {});

/// Values of the parameters that were sampled, by name. Each has one more dimension in front, which
/// holds one chain's draws after another's.
struct NetworkDraws {
  NamedTensors network;
  NamedTensors likelihood;
};

/// Its history has the chains' mean terms in each of 50 rounds.
struct SampleSummary : FitSummary {
  NetworkDraws draws;  // empty if the run was stopped
  /// On the training rows, the share of the predictive's variance that lies between the chains. It
  /// is near 0 if they agree, and above 0.5 there is a warning.
  double disagreement = 0;
};

/// Samples the posterior of `objective`, whose divergence must be KL and whose family mean-field.
/// The family only holds the weights: the first chain starts from its means, and the network is
/// left at that chain's last draw. Any other trainable parameter, such as the noise's, is sampled
/// too, under a Gaussian prior of sd 5 around its starting value. The network runs in `eval()`.
SampleSummary sample_network(const Network& network, const Objective& objective, const Data& data,
                             const SampleOptions& options = {});

/// The predictive over at most `options.draws` of these draws. Threads may share a Sequential;
/// any other network holds each draw in turn, and its predictions are not differentiable.
Predictive predict(const Network& network, const Likelihood& likelihood, const NetworkDraws& draws,
                   const Tensor& x, const PredictOptions& options = {});

}  // namespace gvi
