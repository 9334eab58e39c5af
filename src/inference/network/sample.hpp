#pragma once

#include "gvi/train/sample.hpp"

namespace gvi::detail {

/// A module's trainable parameters, less the spreads of its families.
NamedTensors sampled_parameters(const std::shared_ptr<torch::nn::Module>& module);

/// The rows in a step unless told otherwise, for a network of this many multiplications a row.
std::int64_t default_sample_batch(std::int64_t rows, double cost_per_row);

}  // namespace gvi::detail
