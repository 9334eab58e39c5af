#pragma once

#include <torch/nn/module.h>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// Holds a module in training or evaluation mode, and then puts it back. A module that is already
/// in that mode is not touched, so threads can share it.
class ModeGuard {
 public:
  ModeGuard(torch::nn::Module& module, bool training)
      : module_(module), changed_(module.is_training() != training) {
    if (changed_) module_.train(training);
  }
  ~ModeGuard() {
    if (changed_) module_.train(!module_.is_training());
  }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

 private:
  torch::nn::Module& module_;
  bool changed_;
};

/// `x` on the device of the module's first parameter and, unless it holds integers, in its dtype.
inline Tensor input_for(const torch::nn::Module& module, const Tensor& x) {
  const std::vector<Tensor> parameters = module.parameters();
  if (parameters.empty()) return x;
  const Tensor& first = parameters.front();
  return x.to(first.device(), x.is_floating_point() ? first.scalar_type() : x.scalar_type());
}

}  // namespace gvi::detail
