#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "gvi/piece.hpp"

namespace gvi {

/// Turns gradients into new parameter values, for gvi::fit.
class Optimiser {
 public:
  virtual ~Optimiser() = default;

  /// Takes step number `step`, from 1, at this learning rate, with autograd off. Each parameter's
  /// grad() holds the objective's gradient. It may be changed in place, but not replaced.
  virtual void update(double rate, std::int64_t step) = 0;
  /// All that it remembers, under distinct names. These are its own tensors, which must exist from
  /// the start: a checkpoint copies from them, and resuming copies into them.
  virtual NamedTensors state() const = 0;
};

/// What an optimiser is made for.
struct OptimiserSetup {
  NamedTensors parameters;  // the trainable ones
  std::int64_t rows = 0;    // the objective is a sum over this many rows, divided by their number
  std::int64_t steps = 0;   // in the whole run
};

using OptimiserFactory = std::function<std::unique_ptr<Optimiser>(const OptimiserSetup&)>;

/// Adam (Kingma and Ba 2015), with LibTorch's defaults.
OptimiserFactory adam();

}  // namespace gvi
