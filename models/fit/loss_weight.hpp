#pragma once

#include "prepare/dataset.hpp"

namespace gvi::detail {

/// A score such as the CRPS or the gamma loss has the target's units, so at weight 1 its pull
/// depends on the noise: too weak and a network learns nothing, too strong and it learns the noise.
/// This is the weight at which it pulls a little less than the log loss would. It is 1 for the log
/// loss itself, for a loss that learns a scale, and unless the noise is Gaussian.
double weight_for_loss(const Settings& settings, const Dataset& data);

/// The noise, in scaled units, below which a beta or gamma loss at its weight pulls harder than the
/// log loss. A sampler's noise that sinks far below it goes on sinking.
double least_sound_noise(const Settings& settings, std::int64_t targets);

}  // namespace gvi::detail
