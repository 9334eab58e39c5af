#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "gvi/latent.hpp"

/// Runs a Bayesian network under an estimator of the expectation over its weights.
namespace gvi {

/// How the expectation over a network's weights is taken. One that a network cannot use gives way
/// to the one above it in this list.
enum class Estimator : std::uint8_t {
  automatic,  ///< `moments` where the output is one number or exactly Gaussian, else `local`.
  weights,    ///< Draw whole weight tensors, shared by the batch. Exact in expectation.
  local,      ///< Draw each row's pre-activations. Exact too, with less variance.
  moments,    ///< Carry a mean and covariance through a Linear-ReLU-Linear tail or a last layer.
  mean,       ///< No draws: every weight is at its posterior mean.
};

struct ForwardOptions {
  Estimator estimator = Estimator::automatic;
  std::int64_t draws = 1;
  bool same_for_rows = false;  // every row gets the same noise, so batches do not matter
  bool fused = true;           // take the fast path where it applies
  /// Each draw is one function of the inputs, a GP layer's too, whatever the estimator. Without it,
  /// a GP layer's rows have the right marginals, all that training needs, at far less cost.
  bool functions = false;
};

/// Any module whose `forward` takes one tensor and returns one, with rows along the first
/// dimension. It converts from a holder or a shared_ptr, and shares the module.
class Network {
 public:
  template <std::derived_from<torch::nn::Module> Impl>
  Network(const std::shared_ptr<Impl>& module)
      : module_(module),
        call_([impl = module.get()](const Tensor& x) { return impl->forward(x); }) {}

  template <class Impl>
  Network(const torch::nn::ModuleHolder<Impl>& holder) : Network(holder.ptr()) {}

  /// A module that runs by `call`, as when its forward takes a mask or returns a tuple.
  template <class Impl>
  Network(const torch::nn::ModuleHolder<Impl>& holder, std::function<Tensor(const Tensor&)> call)
      : Network(holder.ptr(), std::move(call)) {}
  Network(std::shared_ptr<torch::nn::Module> module, std::function<Tensor(const Tensor&)> call)
      : module_(std::move(module)), call_(std::move(call)), has_own_call_(true) {}

  bool has_own_call() const { return has_own_call_; }
  const std::shared_ptr<torch::nn::Module>& ptr() const { return module_; }
  Tensor operator()(const Tensor& x) const { return call_(x); }

 private:
  std::shared_ptr<torch::nn::Module> module_;
  std::function<Tensor(const Tensor&)> call_;
  bool has_own_call_ = false;
};

/// The network's latent output for rows `x`. A `Sequential`, or one of gvi's layers, takes all
/// draws at once; any other module runs once per draw. A layer used twice keeps one draw.
Latent forward(const Network& network, const Tensor& x, const ForwardOptions& options = {});

}  // namespace gvi
