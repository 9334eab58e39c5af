#include "layers/nn/network_traits.hpp"
#include "gvi/nn/bayesian.hpp"

#include <torch/nn/modules/batchnorm.h>

namespace gvi::detail {
namespace {

void visit(const torch::nn::Module& module, NetworkTraits& traits) {
  Workload& total = traits.workload;
  if (const auto* layer = dynamic_cast<const Layer*>(&module)) {
    traits.layers.push_back(layer);
    const Workload own = layer->workload();
    total.per_row += own.per_row;
    total.per_step += own.per_step;
    total.outputs += own.outputs;
    total.covariances += own.covariances;
    return;
  }
  if (dynamic_cast<const BayesianModule*>(&module) != nullptr) traits.wraps_module = true;
  if (module.as<torch::nn::BatchNorm1d>() != nullptr) traits.needs_two_rows = true;
  for (const Tensor& parameter : module.parameters(/*recurse=*/false)) {
    if (parameter.defined()) total.per_row += static_cast<double>(parameter.numel());
  }
  for (const auto& child : module.children()) visit(*child, traits);
}

}  // namespace

NetworkTraits::NetworkTraits(const Network& network) { visit(*network.ptr(), *this); }

}  // namespace gvi::detail
