#pragma once

#include <torch/autograd.h>

#include <vector>

#include "cpu/formula/match.hpp"

namespace gvi::fused {

/// Where one thread adds each parameter's gradient.
class Gradients {
 public:
  /// `sums` has a tensor for each of the `parameters`.
  Gradients(const NamedTensors& parameters, std::vector<Tensor> sums) : sums_(std::move(sums)) {
    for (const auto& [name, parameter] : parameters) parameters_.push_back(parameter);
  }

  const std::vector<Tensor>& sums() const { return sums_; }

  /// A frozen tensor's gradient goes nowhere that the optimiser looks.
  float* of(const Tensor& tensor) {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].is_same(tensor)) return sums_[i].data_ptr<float>();
    }
    return discarded_.emplace_back(tensor.numel()).data();
  }
  loops::Block of(const MeanField& q) { return q.block(of(q.mean), of(q.log_variance)); }

  /// Adds the gradient of `values` times `factors`, by autograd. Returns that in the `others` too.
  std::vector<Tensor> add(const Tensor& values, const Tensor& factors,
                          std::vector<Tensor> others = {}) {
    const std::size_t count = others.size();
    if (!values.requires_grad()) return std::vector<Tensor>(count);
    others.insert(others.end(), parameters_.begin(), parameters_.end());
    std::vector<Tensor> found = torch::autograd::grad({values}, others, {factors}, false, false,
                                                      /*allow_unused=*/true);
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      if (found[count + i].defined()) sums_[i].add_(found[count + i]);
    }
    found.resize(count);
    return found;
  }

 private:
  std::vector<Tensor> parameters_;
  std::vector<Tensor> sums_;
  std::vector<std::vector<float>> discarded_;
};

}  // namespace gvi::fused
