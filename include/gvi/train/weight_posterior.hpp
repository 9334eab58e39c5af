// A posterior over a module's weights that needs no optimiser, for serving.
#pragma once

#include <filesystem>
#include <functional>

#include "gvi/piece.hpp"

namespace gvi {

/// Independent Gaussians, by parameter name. Its draws are numbered, and the same on any device.
struct WeightPosterior {
  /// Reads what save() wrote, onto the CPU.
  static WeightPosterior load(const std::filesystem::path& path);
  /// Writes a safetensors file, in one step or not at all.
  void save(const std::filesystem::path& path) const;

  /// The weights of draw `number`, from 0, and its buffers if it has any.
  NamedTensors draw(std::int64_t number) const;
  /// Stacks what `run` gives while `module` holds each of the first `draws`, and then restores it.
  Tensor over_draws(torch::nn::Module& module, std::int64_t draws,
                    const std::function<Tensor()>& run) const;
  /// Batch normalisation needs statistics for each draw. This keeps those that `run`, a forward
  /// pass over some training rows, gives `module` in train().
  void keep_statistics(torch::nn::Module& module, std::int64_t draws,
                       const std::function<void()>& run);

  NamedTensors mean;
  NamedTensors sd;            // in the same order
  NamedTensors buffers = {};  // each `[draws, ...]`
};

/// A posterior around parameters that are already trained, which end as they began. `next_loss`
/// gives the mean loss of one batch after another, going round `batches` batches of `rows` rows in
/// all.
///
/// One pass finds each weight's curvature. A second widens the posterior until its noise costs a
/// little loss, or it is as wide as Bayes' rule makes it.
WeightPosterior posterior_of_trained(const NamedTensors& parameters,
                                     const std::function<Tensor()>& next_loss, std::int64_t batches,
                                     std::int64_t rows);

}  // namespace gvi
