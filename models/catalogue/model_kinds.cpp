// The kinds of model, by name.

#include <torch/nn/modules/activation.h>

#include "catalogue/catalogue.hpp"
#include "gvi/models/names.hpp"
#include "gvi/nn/linear.hpp"

namespace gvi::detail {
namespace {

torch::nn::AnyModule make_activation(const std::string& name) {
  if (name == "tanh") return torch::nn::AnyModule(torch::nn::Tanh());
  if (name == "silu") return torch::nn::AnyModule(torch::nn::SiLU());
  if (name == "gelu") return torch::nn::AnyModule(torch::nn::GELU());
  return torch::nn::AnyModule(torch::nn::ReLU());
}

/// With no hidden widths it is the linear model.
torch::nn::Sequential make_network(const Settings& settings, const Tensor& x, std::int64_t outputs,
                                   const BlockOptions& block, double /*parameter*/) {
  std::vector<std::int64_t> widths = settings.hidden;
  widths.insert(widths.begin(), x.size(1));
  widths.push_back(outputs);
  const torch::nn::Sequential rectified = bayesian_network(widths, block);
  torch::nn::Sequential network;
  for (const torch::nn::AnyModule& module : *rectified.ptr())
    network->push_back(network->size() % 2 == 0 ? module : make_activation(settings.activation));
  return network;
}

torch::nn::Sequential make_mean(const Settings& /*settings*/, const Tensor& /*x*/,
                                std::int64_t outputs, const BlockOptions& block,
                                double /*parameter*/) {
  torch::nn::Sequential network(
      BayesLinear(torch::nn::LinearOptions(1, outputs).bias(false), block));
  return network;
}

std::vector<BlockSize> network_blocks(const Settings& settings, double inputs, double outputs) {
  std::vector<BlockSize> blocks;
  for (const std::int64_t width : settings.hidden) {
    blocks.push_back({.groups = 1, .size = (inputs + 1) * static_cast<double>(width)});
    inputs = static_cast<double>(width);
  }
  blocks.push_back({.groups = 1, .size = (inputs + 1) * outputs});
  return blocks;
}

torch::nn::Sequential make_deep_gp(const Settings& settings, const Tensor& x, std::int64_t outputs,
                                   const BlockOptions& block, double /*parameter*/) {
  return deep_gp(x, outputs,
                 {.layers = settings.layers,
                  .inducing = settings.inducing,
                  .kernel = make_kernel(settings.kernel),
                  .family = block.family,
                  .prior = block.prior});
}

std::vector<BlockSize> deep_gp_blocks(const Settings& settings, double inputs, double outputs) {
  const auto points = static_cast<double>(settings.inducing);
  const double inner = static_cast<double>(settings.layers - 1) * std::min(inputs, 30.0);
  return {{.groups = inner + outputs, .size = points}};
}

}  // namespace

Settings plain_network(Settings settings) {
  if (settings.hidden.empty()) settings.hidden = {50};
  if (settings.activation == "auto") settings.activation = "relu";
  if (!has_features(settings)) settings.features = {"none"};
  return settings;
}

torch::nn::Sequential network_with_path(const Settings& settings, const BypassOptions& path,
                                        std::int64_t outputs, const BlockOptions& block) {
  torch::nn::Sequential body;
  std::int64_t inputs = path.read;
  for (const std::int64_t width : settings.hidden) {
    body->push_back(BayesLinear(std::exchange(inputs, width), width, block));
    body->push_back(make_activation(settings.activation));
  }
  torch::nn::Sequential network(Bypass(body, path),
                                BayesLinear(inputs + path.carried, outputs, block));
  return network;
}

Registry<ModelEntry>& model_kinds() {
  static Registry<ModelEntry> registry(
      "model", {
                   {"bnn",
                    "a Bayesian neural network",
                    make_network,
                    {},
                    {.blocks = network_blocks, .settings = {"hidden", "activation"}}},
                   {"dgp",
                    "a deep Gaussian process",
                    make_deep_gp,
                    {},
                    {.blocks = deep_gp_blocks,
                     .settings = {"layers", "inducing", "kernel"},
                     .family = "full",
                     .dtype = "float64",
                     .subset_rows = 100'000,
                     .validation_rows = 200}},
                   {"linear",
                    "linear in the inputs",
                    make_network,
                    {},
                    {.blocks = network_blocks,
                     .settings = {"prior_mean", "intervals"},
                     .has_coefficients = true}},
                   {"mean",
                    "the target's mean, with no inputs",
                    make_mean,
                    {},
                    {.blocks = network_blocks,
                     .settings = {"prior_mean"},
                     .family = "full",
                     .dtype = "float64",
                     .has_inputs = false,
                     .has_coefficients = true}},
               });
  return registry;
}

}  // namespace gvi::detail
