#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <cstdint>

#include "gvi/family/random_tensor.hpp"
#include "gvi/message.hpp"

/// Turns a trained Sequential into a Bayesian one, and leaves the original as it is.
namespace gvi {

enum class Convert : std::uint8_t { all_layers, last_layer };

/// A deep copy of `trained` in which Linear, Conv1d, Conv2d and Embedding children are Bayesian
/// layers centred on their weights. Other children are cloned. Tied layers stay tied, and each
/// child keeps its mode. A frozen layer stays as it is, unless every layer is frozen.
///
/// It does not look inside other children; make_bayesian() does. What `all_layers` skips is told to
/// `on_message`, and again in the summary of a fit.
torch::nn::Sequential to_bayesian(const torch::nn::Sequential& trained,
                                  Convert which = Convert::all_layers,
                                  const BlockOptions& options = {},
                                  const OnMessage& on_message = {});

}  // namespace gvi
