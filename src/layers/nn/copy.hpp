#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <optional>

/// Copies of modules that keep what LibTorch's clone() loses.
namespace gvi::detail {

/// Gives each part of `copy` the mode of the same part of `original`, and freezes what is frozen
/// there. LibTorch's clone() does not keep these.
void copy_flags(const torch::nn::Module& original, torch::nn::Module& copy);

/// A deep copy that keeps those flags, and in which tied layers are still tied.
std::shared_ptr<torch::nn::Module> faithful_copy(const torch::nn::Module& module,
                                                 const std::optional<torch::Device>& device = {});

}  // namespace gvi::detail
