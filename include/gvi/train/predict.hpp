#pragma once

#include <cstdint>

#include "gvi/likelihood/predictive.hpp"
#include "gvi/nn/forward.hpp"

namespace gvi {

struct PredictOptions {
  Estimator estimator = Estimator::automatic;  // `mean` predicts at the posterior mean
  std::int64_t draws = 128;
  std::uint64_t seed = 0;
  bool differentiable = false;  // keep the graph, for gradients with respect to x
  std::int64_t output_dim = 0;  // as in FitOptions
};

/// The posterior predictive at rows `x`, in float64 on the CPU. Every row gets the same draws, so a
/// row's result does not depend on the others. Threads may share a network that is in `eval()`.
///
/// If the network predicts for each time step or pixel, each of those is a row of the result.
Predictive predict(const Network& network, const Likelihood& likelihood, const Tensor& x,
                   const PredictOptions& options = {});

}  // namespace gvi
