#pragma once

#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <ostream>

#include "gvi/nn/layer.hpp"

namespace gvi {

/// x W' + b with random W and b. They form one block, `[inputs + 1, outputs]`, the bias last.
class BayesLinearImpl final : public detail::LayerModule<BayesLinearImpl> {
 public:
  /// Means start at 0.1 N(0, 1), or smaller for more than 100 inputs.
  BayesLinearImpl(std::int64_t inputs, std::int64_t outputs, const BlockOptions& options = {});
  explicit BayesLinearImpl(const torch::nn::LinearOptions& shape, const BlockOptions& options = {});
  /// Centres the posterior on a trained layer.
  explicit BayesLinearImpl(const torch::nn::Linear& trained, const BlockOptions& options = {});
  void pretty_print(std::ostream& out) const override;
  std::vector<std::int64_t> saved_layout() const override { return {inputs_, outputs_}; }

  std::int64_t inputs() const { return inputs_; }
  std::int64_t outputs() const { return outputs_; }
  bool has_bias() const { return has_bias_; }
  /// `[outputs, inputs]`, as in torch::nn::Linear. The variance needs a Gaussian family, and the
  /// means are then views of its parameter.
  Tensor weight_mean() const;
  Tensor weight_variance() const;
  /// `[outputs]`; undefined if there is no bias.
  Tensor bias_mean() const;

  /// The output under one draw from the posterior, in `eval()` too.
  Tensor forward(const Tensor& x) { return draw_output(x); }

 private:
  detail::Activation propagate(const Tensor& h, detail::Pass& pass) const override;
  bool marginalises() const override;
  bool shift_outputs(const Tensor& offsets) override;
  /// h W + b, for `values` of shape `[draws, inputs + 1, outputs]`.
  Tensor affine(const Tensor& h, const Tensor& values) const;

  std::int64_t inputs_;
  std::int64_t outputs_;
  bool has_bias_;
};
TORCH_MODULE(BayesLinear);

}  // namespace gvi
