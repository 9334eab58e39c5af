#pragma once

#include <torch/optim/optimizer.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "gvi/piece.hpp"

namespace gvi {

class ObjectiveImpl;

/// Turns gradients into new parameter values, for gvi::fit.
class Optimiser {
 public:
  virtual ~Optimiser() = default;

  /// Takes step number `step`, from 1, at this learning rate, with autograd off. Each parameter's
  /// grad() holds the objective's gradient. It may be changed in place, but not replaced.
  virtual void update(double rate, std::int64_t step) = 0;
  /// All that it remembers, under distinct names that never change.
  virtual NamedTensors state() const = 0;
  /// Takes back copies of what state() gave. Unless it is overridden, it copies them into state()'s
  /// tensors, which must then be the optimiser's own, and exist from the start.
  virtual void restore(const std::vector<Tensor>& saved);
};

/// What an optimiser is made for.
struct OptimiserSetup {
  NamedTensors parameters;  // the trainable ones
  std::int64_t rows = 0;    // the objective is a sum over this many rows, divided by their number
  std::int64_t steps = 0;   // in the whole run
  std::shared_ptr<ObjectiveImpl> objective = {};  // empty for a black-box model
  double learning_rate = 0;                       // before the schedule
  /// During update(): the objective on the same rows at the present values. It sets the gradients.
  std::function<double()> evaluate = {};
  /// During update(): what the divergence's schedule multiplied it by.
  std::function<double()> divergence_factor = {};
  bool is_exact = false;  // whether each step is known to take every row, and no draws
};

using OptimiserFactory = std::function<std::unique_ptr<Optimiser>(const OptimiserSetup&)>;

/// Adam (Kingma and Ba 2015), with LibTorch's defaults.
OptimiserFactory adam();

using TorchOptimiserFactory =
    std::function<std::unique_ptr<torch::optim::Optimizer>(const std::vector<Tensor>& parameters)>;

/// Any of LibTorch's optimisers. Its own learning rates stand, times the fit's schedule.
OptimiserFactory torch_optimiser(TorchOptimiserFactory make);

/// The same, as in `torch_optimiser<torch::optim::SGD>(torch::optim::SGDOptions(0.1))`.
template <std::derived_from<torch::optim::Optimizer> Kind, class Options>
OptimiserFactory torch_optimiser(const Options& options) {
  return torch_optimiser([options](const std::vector<Tensor>& parameters) {
    return std::make_unique<Kind>(parameters, options);
  });
}

}  // namespace gvi
