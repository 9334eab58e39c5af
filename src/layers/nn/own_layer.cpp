#include "gvi/nn/bayes_layer.hpp"

#include "base/error.hpp"
#include "layers/nn/pass.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {

bool OwnLayer::marginalises() const {
  return has_moments() && gaussian_shape(block->family()) == GaussianFamily::Shape::diagonal;
}

Activation OwnLayer::propagate(const Tensor& h, Pass& pass) const {
  const auto by_draw = [&](const Tensor& t) { return t.unflatten(0, h.sizes().slice(0, 2)); };
  const auto q = h.dim() == 3 && marginalises() && pass.claim_local(*block)
                     ? block->family()->gaussian()
                     : std::nullopt;
  if (q) {
    const Tensor x = h.flatten(0, 1);
    const auto [mean, variance] =
        moments(x, q->mean.view(block->shape()), q->variance().view(block->shape()));
    if (mean.dim() != 2 || mean.size(0) != x.size(0) || variance.sizes() != mean.sizes()) {
      refuse("gvi::BayesLayer: moments() returned ", mean.sizes(), " and ", variance.sizes(),
             ", but both must be [", x.size(0), ", outputs]");
    }
    return {.mean = by_draw(mean), .variance = by_draw(variance)};
  }
  const Tensor draws = pass.weights(*block);
  const auto apply = [&](const Tensor& x, const Tensor& weights) {
    return output(x, weights.reshape(block->shape()));
  };
  // With one set of weights, the inputs' draws are just more rows.
  if (draws.size(0) == 1) return {by_draw(apply(h.flatten(0, 1), draws.squeeze(0)))};
  return {for_each_draw(h, draws, apply)};
}

}  // namespace gvi::detail
