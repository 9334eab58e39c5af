#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "gvi/gp/layer.hpp"

// Ready-made models. Each is an ordinary Sequential, for gvi::fit or a loop of your own.
namespace gvi {

/// BayesLinear layers with ReLUs between them. `widths` runs from the inputs to the outputs, as in
/// {13, 50, 1}; two widths give the linear model.
torch::nn::Sequential bayesian_network(const std::vector<std::int64_t>& widths,
                                       const BlockOptions& options = {});

using KernelFactory = std::function<Kernel(std::int64_t inputs, const KernelOptions&)>;

struct DeepGpOptions {
  std::int64_t layers = 2;
  std::int64_t inducing = 100;  // per layer, or the number of distinct rows if that is fewer
  std::int64_t width = 0;       // of inner layers; 0 is min(inputs, 30)
  KernelFactory kernel = {};    // RBF if empty
  FamilyFactory family = full_covariance();
  Prior prior = GaussianPrior();
  double inner_scale = 0.03;  // inner layers' starting whitened sd, so they start near the identity
};

/// The doubly stochastic deep GP (Salimbeni and Deisenroth 2017), in float64, for standardised
/// inputs `x`. Inner layers have a fixed linear mean: the identity, or PCA where widths differ.
torch::nn::Sequential deep_gp(const Tensor& x, std::int64_t outputs,
                              const DeepGpOptions& options = {});

}  // namespace gvi
