#pragma once

#include <torch/nn/modules/conv.h>

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>
#include <vector>

#include "gvi/nn/layer.hpp"

namespace gvi {

/// A convolution with random weights, and all of torch::nn::ConvOptions. The block holds the
/// flattened kernel and then the bias. A kernel meets each row many times, so it is always drawn
/// whole, whatever the estimator.
template <std::size_t D>
class BayesConvImpl final : public detail::LayerModule<BayesConvImpl<D>> {
 public:
  using Ordinary = std::conditional_t<D == 1, torch::nn::Conv1d, torch::nn::Conv2d>;

  BayesConvImpl(std::int64_t in_channels, std::int64_t out_channels,
                torch::ExpandingArray<D> kernel_size, const BlockOptions& options = {});
  explicit BayesConvImpl(const torch::nn::ConvOptions<D>& shape, const BlockOptions& options = {});
  /// Centres the posterior on a trained layer.
  explicit BayesConvImpl(const Ordinary& trained, const BlockOptions& options = {});
  void pretty_print(std::ostream& out) const override;
  std::vector<std::int64_t> saved_layout() const override { return kernel_shape(); }

  /// The output under one draw from the posterior, in `eval()` too.
  Tensor forward(const Tensor& x) { return this->draw_output(x); }

 private:
  detail::Activation propagate(const Tensor& h, detail::Pass& pass) const override;
  Tensor convolve(const Tensor& x, const Tensor& values) const;
  std::vector<std::int64_t> kernel_shape() const;

  torch::nn::ConvOptions<D> shape_;
};

extern template class BayesConvImpl<1>;
extern template class BayesConvImpl<2>;
using BayesConv1dImpl = BayesConvImpl<1>;
using BayesConv2dImpl = BayesConvImpl<2>;
TORCH_MODULE(BayesConv1d);
TORCH_MODULE(BayesConv2d);

}  // namespace gvi
