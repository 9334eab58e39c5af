#pragma once

#include <cstdint>
#include <functional>

#include "gvi/family/prior.hpp"
#include "gvi/train/run.hpp"

namespace gvi {

/// Any model: a prior on a parameter vector, and a loss of the parameters and the data.
struct BlackBoxModel {
  /// Where fitting and sampling start, `[size]`. It also sets the dtype and the device.
  Tensor start;
  /// Takes `theta`, `[draws, size]`, and a batch of rows. Returns `[draws, rows]`.
  std::function<Tensor(const Tensor& theta, const Data& batch)> loss;
  Prior prior = GaussianPrior();
  double loss_weight = 1;
  /// What to report for `theta`, each `[draws, count]`; by default, theta itself. See named_model.
  std::function<NamedTensors(const Tensor& theta)> named_values = {};
  /// Whether each fit records the loss and the prior once, and replays them with no tensors. What
  /// cannot be recorded runs under autograd, and a message says why.
  bool record = true;
};

}  // namespace gvi
