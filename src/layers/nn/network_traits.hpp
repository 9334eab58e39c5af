#pragma once

#include <torch/nn/modules/batchnorm.h>

#include "gvi/nn/bayesian.hpp"
#include "gvi/nn/forward.hpp"
#include "gvi/nn/layer.hpp"

namespace gvi::detail {

/// What a network's modules say of themselves, for planning a fit.
struct NetworkTraits {
  explicit NetworkTraits(const Network& network) { add(*network.ptr()); }

  std::vector<const Layer*> layers;  // the Bayesian ones, at any depth
  Workload workload;                 // of all the modules together
  bool needs_two_rows = false;       // in every batch, as batch normalisation does
  bool wraps_module = false;         // whether make_bayesian made any of it

 private:
  void add(const torch::nn::Module& module) {
    if (const auto* layer = dynamic_cast<const Layer*>(&module)) {
      layers.push_back(layer);
      const Workload own = layer->workload();
      workload.per_row += own.per_row;
      workload.per_step += own.per_step;
      workload.outputs += own.outputs;
      workload.covariances += own.covariances;
      return;
    }
    if (dynamic_cast<const BayesianModule*>(&module) != nullptr) wraps_module = true;
    if (module.as<torch::nn::BatchNorm1d>() != nullptr) needs_two_rows = true;
    for (const Tensor& parameter : module.parameters(/*recurse=*/false)) {
      if (parameter.defined()) workload.per_row += static_cast<double>(parameter.numel());
    }
    for (const auto& child : module.children()) add(*child);
  }
};

}  // namespace gvi::detail
