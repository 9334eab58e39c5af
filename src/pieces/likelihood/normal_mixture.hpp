#pragma once

#include "pieces/likelihood/quantiles.hpp"

// Mixtures of Gaussians, whose quantiles and scores a predictive computes from their components.
namespace gvi::detail {

/// One Gaussian of a mixture, on tensors or symbols.
template <class T>
struct Component {
  T log_weight;
  T mean;
  T sd;
};

using Components = std::vector<Component<Tensor>>;

/// A forecast that is a mixture of Gaussians. Its own quantiles need a search, so a predictive
/// works from its components.
class NormalMixture : public Forecast {
 public:
  virtual const Components& components() const = 0;
};

/// A single Gaussian, as such a mixture. `sd` broadcasts to the mean's shape.
ForecastPtr normal_forecast(const Tensor& mean, const Tensor& sd);

/// The quantile of `p`, a mixture of these components. With `over_draws`, the draws are mixed too.
Tensor mixture_quantile(const Distribution& p, const Components& components, double level,
                        bool over_draws);

/// E|Y - Y'| for an equal mixture over the draws, as `[rows, targets]`. Up to 16 draws it is exact;
/// beyond that, each draw meets itself and four others.
Tensor spread_over_draws(const Components& components);
/// ∫P² likewise.
Tensor square_integral_over_draws(const Components& components);

}  // namespace gvi::detail
