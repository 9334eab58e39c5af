#pragma once

#include <torch/nn/module.h>

#include <algorithm>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// Holds a module in training or evaluation mode, and then gives each part its own mode back.
class ModeGuard {
 public:
  /// For evaluation, every part is switched. If all are there already nothing is touched, so
  /// threads can share the module. For training, a module that is in train() keeps its parts'
  /// modes; one in eval() is switched, but for its frozen layers.
  ModeGuard(torch::nn::Module& module, bool training) {
    const auto parts = module.modules();
    const auto is_training = [](const auto& part) { return part->is_training(); };
    if (training ? module.is_training() : std::ranges::none_of(parts, is_training)) return;
    for (const auto& part : parts) saved_.emplace_back(part, part->is_training());
    module.train(training);
    for (const auto& [part, was_training] : saved_) {
      const std::vector<Tensor> own = part->parameters(/*recurse=*/false);
      const auto is_frozen = [](const Tensor& p) { return p.defined() && !p.requires_grad(); };
      if (!was_training && part->children().empty() && std::ranges::any_of(own, is_frozen))
        part->eval();
    }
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
  return (x.is_floating_point() ? x.to(first.scalar_type()) : x).to(first.device());
}

}  // namespace gvi::detail
