#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "gvi/nn/layer.hpp"
#include "gvi/objective.hpp"
#include "layers/step.hpp"

/// Where fast paths plug in. Each gives the plain result, or declines and says why.
namespace gvi {
class BayesLinearImpl;
class KernelBase;
}  // namespace gvi

namespace gvi::detail {

struct Route;

/// Why a fast path does not apply, as a literal that can follow "because".
struct Declined {
  std::string_view reason;
};

template <class T>
using Attempt = std::variant<Declined, T>;

/// What a GP layer's marginals depend on.
struct Conditional {
  const Piece<KernelBase>& kernel;
  const Tensor& x;         // [rows, inputs]
  const Tensor& inducing;  // [points, inputs]
  const Family& family;    // Gaussian
  double jitter;
  /// The Cholesky factor of a kernel matrix plus jitter.
  std::function<Tensor(const Tensor&)> factorise;
};

/// Faster ways to compute parts of the objective. Plain tensor operations are the definition, and
/// run wherever a backend declines. This one declines everything.
class Backend {
 public:
  /// Hears of each attempt. The reason is empty if the attempt was taken.
  using Observer = std::function<void(std::string_view part, std::string_view reason)>;

  explicit Backend(Observer observer = {}) : observer_(std::move(observer)) {}
  virtual ~Backend() = default;

  /// The attempt's result, if it has one. Every attempt goes through here.
  template <class T>
  std::optional<T> take(std::string_view part, Attempt<T> attempt) const {
    const auto* declined = std::get_if<Declined>(&attempt);
    if (observer_) observer_(part, declined != nullptr ? declined->reason : "");
    if (declined != nullptr) return std::nullopt;
    return std::get<T>(std::move(attempt));
  }

  /// A whole training step with no graph. The rows' `weights` may be undefined.
  virtual Attempt<std::unique_ptr<Step>> step(const Route& /*route*/,
                                              const ObjectiveImpl& /*objective*/,
                                              const Data& /*data*/, const Tensor& /*weights*/,
                                              std::int64_t /*draws*/) const {
    return off;
  }

  /// The outputs, `[draws, rows, outputs]`, with no graph. `draws_of` gives the draws that stand in
  /// for a block's means, or nothing.
  virtual Attempt<Tensor> sampled(const Route& /*route*/,
                                  const std::function<Tensor(const Tensor&)>& /*draws_of*/,
                                  const Tensor& /*x*/) const {
    return off;
  }

  // The rest are single nodes of an autograd graph.

  /// The moments of Linear-ReLU-Linear, for inputs [draws, rows, inputs].
  virtual Attempt<Latent> tail(const BayesLinearImpl& /*hidden*/, const BayesLinearImpl& /*last*/,
                               const Tensor& /*h*/) const {
    return off;
  }
  /// A mean-field layer's output under fresh draws of its weights, after a ReLU if `rectify`. `h`
  /// is [1 or draws, rows, inputs].
  virtual Attempt<Tensor> drawn_linear(const BayesLinearImpl& /*layer*/, const Tensor& /*h*/,
                                       std::int64_t /*draws*/, bool /*rectify*/) const {
    return off;
  }
  /// A GP layer's mean, and its variance less the prior's, both [rows, outputs].
  virtual Attempt<Activation> conditional(const Conditional& /*layer*/) const { return off; }
  /// The mean loss, times `weight`.
  virtual Attempt<Tensor> loss(const Loss& /*loss*/, const Latent& /*output*/, const Tensor& /*y*/,
                               double /*weight*/) const {
    return off;
  }
  /// The blocks' weighted divergences, over `rows`.
  virtual Attempt<Tensor> divergence(std::span<const ObjectiveImpl::Block> /*blocks*/,
                                     std::int64_t /*rows*/) const {
    return off;
  }

 private:
  static constexpr Declined off{"the fast path is turned off"};

  Observer observer_;
};

/// The CPU's backend if `fused`, and else one that declines. It is defined with the CPU's.
const Backend& backend_for(bool fused);

}  // namespace gvi::detail
