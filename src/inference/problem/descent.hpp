#pragma once

#include "gvi/train/fit.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// A problem as stochastic steps see it: an objective in a family's parameters, and a plan.
struct Descent {
  using Visit = std::function<void(std::span<const std::int64_t> batch)>;

  virtual ~Descent() = default;
  /// Makes `step`, and readies the modules for training. Until then, the problem is untouched.
  virtual void begin() = 0;
  /// Gives the modules back, and says what is wrong with the fit.
  virtual void end(FitSummary& /*summary*/) {}

  Plan plan;
  std::int64_t rows = 0;  // over all ranks
  OptimiserFactory optimiser;
  std::unique_ptr<Step> step;
  std::shared_ptr<ObjectiveImpl> objective;
  std::function<double()> validate;  // scores the weights as they stand
  /// Gives one epoch's batches, in place of shuffled rows. There are about `steps_per_epoch`.
  std::function<void(const Visit&)> batches;
  std::int64_t steps_per_epoch = 0;
  bool is_exact = false;  // as in OptimiserSetup
};

/// The fields of `options` that are the run's.
RunControl control_of(const FitOptions& options);

}  // namespace gvi::detail
