#include "gvi/models/architectures.hpp"

#include <torch/nn/modules/activation.h>

#include "base/error.hpp"
#include "gvi/nn/linear.hpp"

namespace gvi {
namespace {

/// [inputs, width]: the leading principal directions of `x`, or the identity padded with zeros.
Tensor linear_mean(const Tensor& x, std::int64_t width) {
  if (x.size(1) <= width) return torch::eye(x.size(1), width, x.options().dtype(torch::kFloat64));
  const Tensor centred = x.to(torch::kFloat64) - x.mean(0);
  const Tensor directions =
      std::get<1>(torch::linalg_eigh(centred.t().mm(centred))).flip(1).narrow(1, 0, width);
  return directions * directions.gather(0, directions.abs().argmax(0, true)).sign();
}

}  // namespace

torch::nn::Sequential bayesian_network(const std::vector<std::int64_t>& widths,
                                       const BlockOptions& options) {
  detail::require(widths.size() >= 2, "gvi::bayesian_network", "the number of widths",
                  widths.size(), "at least 2");
  torch::nn::Sequential network;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) network->push_back(torch::nn::ReLU());
    network->push_back(BayesLinear(widths[i - 1], widths[i], options));
  }
  return network;
}

torch::nn::Sequential deep_gp(const Tensor& x, std::int64_t outputs, const DeepGpOptions& options) {
  detail::positive("gvi::deep_gp", "layers", options.layers);
  Tensor points = inducing_points(x, options.inducing);
  const std::int64_t width = options.width == 0
                                 ? std::min<std::int64_t>(x.size(1), 30)
                                 : detail::positive("gvi::deep_gp", "width", options.width);
  torch::nn::Sequential network;
  for (std::int64_t i = 0; i < options.layers; ++i) {
    const bool inner = i + 1 < options.layers;
    const std::int64_t inputs = points.size(1);
    // Standardised rows lie about sqrt(2 * inputs) apart.
    const KernelOptions start{.lengthscale = std::sqrt(static_cast<double>(inputs)),
                              .variance = inner ? 0.25 : 1};
    const GpLayerOptions layer{
        .kernel = options.kernel ? options.kernel(inputs, start) : Kernel(RbfKernel(inputs, start)),
        .family = options.family,
        .prior = options.prior,
        .initial_scale = inner ? options.inner_scale : 0.3,
        .mean_weights = inner ? linear_mean(i == 0 ? x : points, width) : Tensor()};
    network->push_back(GpLayer(points, inner ? width : outputs, layer));
    if (inner) points = points.mm(layer.mean_weights);
  }
  return network;
}

}  // namespace gvi
