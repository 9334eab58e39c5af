#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gvi/nn/forward.hpp"

namespace gvi {

/// Whether one part of a step takes the fast path.
struct Decision {
  std::string part;    // such as "the whole step" or "the loss"
  std::string reason;  // why it does not; empty if it does

  bool fused() const { return reason.empty(); }
  bool operator==(const Decision&) const = default;
};

/// How a fit will run. It is settled once, before the first step.
struct Plan {
  Estimator estimator = Estimator::weights;  // never automatic
  std::int64_t draws = 0;                    // per step
  std::int64_t batch_size = 0;
  std::int64_t epochs = 0;
  double cost = 0;    // roughly, the multiplications in a step's forward pass
  double memory = 0;  // roughly, the bytes that steps under autograd need
  /// For the whole step, and then for each part with a fast path.
  std::vector<Decision> decisions = {};

  /// Whether the layers run with no graph. A loss or divergence with no formula still needs its
  /// own.
  bool fused() const { return !decisions.empty() && decisions.front().fused(); }
  /// The estimator and the decisions, as a line for a log.
  std::string describe() const;
};

}  // namespace gvi
