#pragma once

#include "gvi/train/fit.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// What a fit may have beyond a step.
struct Extras {
  using Visit = std::function<void(std::span<const std::int64_t> batch)>;

  std::shared_ptr<ObjectiveImpl> objective = {};
  std::function<double()> validate = {};  // scores the weights as they stand
  /// Gives one epoch's batches, in place of shuffled rows. There are about `steps_per_epoch`.
  std::function<void(const Visit&)> batches = {};
  std::int64_t steps_per_epoch = 0;
  bool is_exact = false;  // as in OptimiserSetup
};

/// Runs the plan's epochs over `rows` rows.
FitSummary train(Step& step, std::int64_t rows, const Plan& plan, const FitOptions& options,
                 const Extras& extras = {});

}  // namespace gvi::detail
