#pragma once

#include <cstdint>

#include "gvi/blackbox/draws.hpp"

namespace gvi {

struct NutsOptions {
  std::int64_t chains = 4;
  std::int64_t warmup = 500;  // iterations that adapt the step and the metric, and are dropped
  std::int64_t draws = 1000;  // kept from each chain
  double start_spread = 1;    // the sd of the chains' starts around the model's
  double target_acceptance = 0.9;
  std::int64_t max_depth = 10;  // a trajectory has under 2^max_depth steps
  std::uint64_t seed = 0;
};

/// The No-U-Turn sampler (Hoffman and Gelman 2014). Its chains run side by side on the run's
/// `workers`. The summary's tensors hold each draw's statistics, under ArviZ's names.
AlgorithmFactory nuts(const NutsOptions& options = {});

/// Its messages are warnings, if the draws are not to be trusted.
struct NutsFit : FitSummary {
  ParameterDraws draws;
  double acceptance = 0;
  std::int64_t divergent_trajectories = 0;  // those after warm-up whose energy blew up
};

/// Samples prior · exp(-Σ loss), the GVI posterior under KL with no restriction on the family, with
/// nuts(). It throws Stopped if `control` stops it.
NutsFit sample_nuts(const BlackBoxModel& model, const Data& data, const NutsOptions& options = {},
                    const RunControl& control = {});

}  // namespace gvi
