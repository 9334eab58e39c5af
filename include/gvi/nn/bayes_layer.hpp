#pragma once

#include <type_traits>
#include <utility>

#include "gvi/nn/layer.hpp"

/// How to write a Bayesian layer of your own, which then works wherever gvi's do.
namespace gvi {

namespace detail {

/// Runs a user's layer inside a pass.
class OwnLayer : public Layer {
 public:
  /// The output for rows `x`, under one draw of the block.
  virtual Tensor output(const Tensor& x, const Tensor& weights) const = 0;
  /// The output's mean and variance, each `[rows, outputs]`, for `x` of `[rows, inputs]` and
  /// independent Gaussian weights. Define it only if the outputs are then independent Gaussians.
  virtual std::pair<Tensor, Tensor> moments(const Tensor& /*x*/, const Tensor& /*mean*/,
                                            const Tensor& /*variance*/) const {
    return {};
  }

  Activation propagate(const Tensor& h, Pass& pass) const final;
  bool marginalises() const final;

 private:
  virtual bool has_moments() const = 0;
};

}  // namespace detail

/// The base of a Bayesian layer of your own, with one `block` of random weights. `Derived`
/// overrides `output`, and the layers around it in a Sequential keep their estimator. If it also
/// overrides `moments`, it takes the `local` and `moments` estimators itself.
///
///     struct GainImpl : gvi::BayesLayer<GainImpl> {
///       explicit GainImpl(int64_t width) : BayesLayer(torch::ones({width})) {}
///       Tensor output(const Tensor& x, const Tensor& gain) const override { return x * gain; }
///     };
template <class Derived>
class BayesLayer : public detail::LayerModule<Derived, detail::OwnLayer> {
 public:
  /// The posterior starts at `mean`, which has the weights' shape.
  explicit BayesLayer(const Tensor& mean, const BlockOptions& options = {}) {
    this->adopt(RandomTensor(mean, options));
  }

  /// The output under one draw from the posterior, in `eval()` too.
  Tensor forward(const Tensor& x) { return this->draw_output(x); }

 private:
  bool has_moments() const final {
    return !std::is_same_v<decltype(&Derived::moments), decltype(&detail::OwnLayer::moments)>;
  }
};

}  // namespace gvi
