#pragma once

#include <torch/nn/module.h>

#include <algorithm>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// Holds every part of a module in training or evaluation mode, and then gives each its own mode
/// back. A module that is all in that mode is not touched, so threads can share it.
class ModeGuard {
 public:
  ModeGuard(torch::nn::Module& module, bool training) {
    const auto parts = module.modules();
    if (std::ranges::all_of(parts,
                            [&](const auto& part) { return part->is_training() == training; }))
      return;
    for (const auto& part : parts) saved_.emplace_back(part, part->is_training());
    module.train(training);
  }
  ~ModeGuard() {
    for (const auto& [part, training] : saved_) part->train(training);  // parents come first
  }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

 private:
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> saved_;
};

/// `x` on the device of the module's first parameter and, unless it holds integers, in its dtype.
inline Tensor input_for(const torch::nn::Module& module, const Tensor& x) {
  const std::vector<Tensor> parameters = module.parameters();
  if (parameters.empty()) return x;
  const Tensor& first = parameters.front();
  return x.to(first.device(), x.is_floating_point() ? first.scalar_type() : x.scalar_type());
}

}  // namespace gvi::detail
