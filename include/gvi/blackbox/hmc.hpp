#pragma once

#include <cstdint>

#include "gvi/blackbox/model.hpp"

namespace gvi {

struct HmcOptions {
  std::int64_t chains = 4;
  std::int64_t warmup = 500;  // iterations that adapt the step and the metric, and are dropped
  std::int64_t draws = 1000;  // kept from each chain
  double start_spread = 1;    // the sd of the chains' starts around the model's
  double target_acceptance = 0.8;
  std::int64_t max_leapfrog_steps = 64;
  std::uint64_t seed = 0;
};

struct Chains {
  Tensor draws;                  // [chains, draws, size]
  Tensor r_hat;                  // [size]; distrust the draws above 1.01
  Tensor effective_sample_size;  // [size]
  double acceptance = 0;
  std::int64_t divergent_trajectories = 0;  // those after warm-up whose energy blew up
};

/// Samples prior · exp(-Σ loss), the GVI posterior under KL with no restriction on the family, by
/// Hamiltonian Monte Carlo. Warm-up adapts the step size and a dense metric, as Stan does.
Chains sample_hmc(const BlackBoxModel& model, const Data& data, const HmcOptions& options = {});

/// Split R-hat and effective sample size of `[chains, draws, size]`. Gelman et al. (2013), 11.4-5.
Tensor r_hat(const Tensor& draws);
Tensor effective_sample_size(const Tensor& draws);

}  // namespace gvi
