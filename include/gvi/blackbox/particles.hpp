#pragma once

#include "gvi/blackbox/draws.hpp"

namespace gvi {

struct ParticleOptions {
  double kl_weight = 1;   // a
  double mmd_weight = 0;  // b
  double bandwidth = 1;   // h, in the kernel exp(-|s - t|² / (2 h²)) on theta
  std::int64_t particles = 200;
  std::int64_t steps = 1000;
  double step_size = 0.1;  // as a share of a Newton step at the mode
  std::uint64_t seed = 0;
};

/// Minimises E[Σ loss] + a KL + (b/2) MMD² over all distributions, by interacting particles (Wild
/// et al. 2023). Each particle is a chain of the result, with ten draws from the later half of its
/// steps. With b above 0, the prior must be Gaussian, or be one that can be drawn from. It throws
/// Stopped if `control` stops it.
ParameterDraws sample_particles(const BlackBoxModel& model, const Data& data,
                                const ParticleOptions& options = {},
                                const RunControl& control = {});

}  // namespace gvi
