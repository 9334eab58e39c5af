#include "layers/backend.hpp"

#include "gvi/nn/layer.hpp"

namespace gvi::detail {
namespace {

constexpr Declined off{"the fast path is turned off"};

}  // namespace

Attempt<std::unique_ptr<Step>> Backend::step(const Route& /*route*/,
                                             const ObjectiveImpl& /*objective*/,
                                             const Data& /*data*/, const Tensor& /*weights*/,
                                             std::int64_t /*draws*/) const {
  return off;
}

Attempt<Latent> Backend::tail(const BayesLinearImpl& /*hidden*/, const BayesLinearImpl& /*last*/,
                              const Tensor& /*h*/) const {
  return off;
}

Attempt<Tensor> Backend::drawn_linear(const BayesLinearImpl& /*layer*/, const Tensor& /*h*/,
                                      std::int64_t /*draws*/, bool /*rectify*/) const {
  return off;
}

Attempt<Activation> Backend::conditional(const Conditional& /*layer*/) const { return off; }

Attempt<Tensor> Backend::loss(const Loss& /*loss*/, const Latent& /*output*/, const Tensor& /*y*/,
                              double /*weight*/) const {
  return off;
}

Attempt<Tensor> Backend::divergence(std::span<const ObjectiveImpl::Block> /*blocks*/,
                                    std::int64_t /*rows*/) const {
  return off;
}

}  // namespace gvi::detail
