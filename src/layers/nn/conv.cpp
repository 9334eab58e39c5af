#include "gvi/nn/conv.hpp"

#include <c10/util/accumulate.h>

#include <variant>

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "layers/nn/pass.hpp"

namespace gvi {
namespace {

/// The padding before and after each dimension, the last dimension first.
template <std::size_t D>
std::vector<std::int64_t> padding_of(const torch::nn::ConvOptions<D>& shape) {
  std::vector<std::int64_t> sides;
  for (std::size_t i = D; i-- > 0;) {
    std::int64_t total = 0;
    if (const auto* each = std::get_if<torch::ExpandingArray<D>>(&shape.padding())) {
      total = 2 * (**each)[i];
    } else if (std::holds_alternative<torch::enumtype::kSame>(shape.padding())) {
      detail::require((*shape.stride())[i] == 1, "gvi::BayesConv", "the stride",
                      (*shape.stride())[i], "1 with \"same\" padding");
      total = (*shape.dilation())[i] * ((*shape.kernel_size())[i] - 1);
    }
    sides.insert(sides.end(), {total / 2, total - total / 2});
  }
  return sides;
}

const char* padding_mode_name(const torch::nn::detail::conv_padding_mode_t& mode) {
  if (std::holds_alternative<torch::enumtype::kReflect>(mode)) return "reflect";
  if (std::holds_alternative<torch::enumtype::kReplicate>(mode)) return "replicate";
  return std::holds_alternative<torch::enumtype::kCircular>(mode) ? "circular" : "constant";
}

template <std::size_t D>
torch::nn::ConvOptions<D> public_options(const torch::nn::detail::ConvNdOptions<D>& options) {
  return torch::nn::ConvOptions<D>(options.in_channels(), options.out_channels(),
                                   options.kernel_size())
      .stride(options.stride())
      .padding(options.padding())
      .dilation(options.dilation())
      .groups(options.groups())
      .bias(options.bias())
      .padding_mode(options.padding_mode());
}

}  // namespace

template <std::size_t D>
BayesConvImpl<D>::BayesConvImpl(std::int64_t in_channels, std::int64_t out_channels,
                                torch::ExpandingArray<D> kernel_size, const BlockOptions& options)
    : BayesConvImpl(torch::nn::ConvOptions<D>(in_channels, out_channels, kernel_size), options) {}

template <std::size_t D>
BayesConvImpl<D>::BayesConvImpl(const torch::nn::ConvOptions<D>& shape, const BlockOptions& options)
    : shape_(shape) {
  constexpr const char* where = "gvi::BayesConv";
  const std::int64_t groups = detail::positive(where, "groups", shape.groups());
  detail::require(detail::positive(where, "in_channels", shape.in_channels()) % groups == 0 &&
                      detail::positive(where, "out_channels", shape.out_channels()) % groups == 0,
                  where, "groups", groups, "a divisor of both channel counts");
  padding_of(shape);
  const std::int64_t fan_in = c10::multiply_integers(kernel_shape()) / shape.out_channels();
  const std::int64_t size = (fan_in + (shape.bias() ? 1 : 0)) * shape.out_channels();
  this->adopt(RandomTensor(normal({size}) / std::sqrt(static_cast<double>(fan_in)), options));
}

template <std::size_t D>
BayesConvImpl<D>::BayesConvImpl(const Ordinary& trained, const BlockOptions& options)
    : shape_(public_options(trained->options)) {
  const Tensor kernel = trained->weight.flatten();
  this->adopt(RandomTensor(shape_.bias() ? torch::cat({kernel, trained->bias}) : kernel, options));
}

template <std::size_t D>
void BayesConvImpl<D>::pretty_print(std::ostream& out) const {
  out << "gvi::BayesConv" << D << "d(" << shape_.in_channels() << ", " << shape_.out_channels()
      << ", kernel_size=" << shape_.kernel_size() << ", stride=" << shape_.stride()
      << ", groups=" << shape_.groups() << ", bias=" << (shape_.bias() ? "true" : "false") << ")";
}

template <std::size_t D>
std::vector<std::int64_t> BayesConvImpl<D>::kernel_shape() const {
  std::vector<std::int64_t> sizes{shape_.out_channels(), shape_.in_channels() / shape_.groups()};
  sizes.insert(sizes.end(), shape_.kernel_size()->begin(), shape_.kernel_size()->end());
  return sizes;
}

template <std::size_t D>
Tensor BayesConvImpl<D>::convolve(const Tensor& x, const Tensor& values) const {
  const std::int64_t size = values.size(0) - (shape_.bias() ? shape_.out_channels() : 0);
  const Tensor kernel = values.narrow(0, 0, size).view(kernel_shape());
  const Tensor bias = shape_.bias() ? values.slice(0, size) : Tensor();
  const Tensor padded = torch::pad(x, padding_of(shape_), padding_mode_name(shape_.padding_mode()));
  const at::IntArrayRef stride = *shape_.stride();
  const at::IntArrayRef dilation = *shape_.dilation();
  if constexpr (D == 1) {
    return torch::conv1d(padded, kernel, bias, stride, "valid", dilation, shape_.groups());
  } else {
    return torch::conv2d(padded, kernel, bias, stride, "valid", dilation, shape_.groups());
  }
}

template <std::size_t D>
detail::Activation BayesConvImpl<D>::propagate(const Tensor& h, detail::Pass& pass) const {
  return {detail::for_each_draw(h, pass.weights(*this->block).flatten(1),
                                std::bind_front(&BayesConvImpl::convolve, this))};
}

template class BayesConvImpl<1>;
template class BayesConvImpl<2>;

}  // namespace gvi
