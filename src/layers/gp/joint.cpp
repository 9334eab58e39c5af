// What a GP layer says of several rows together.

#include "base/error.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/random.hpp"
#include "layers/nn/pass.hpp"

namespace gvi {

Tensor GpLayerImpl::forward(const Tensor& x) {
  const auto has_features = [&] {
    const RandomScope scope(0);
    return kernel_->random_features(inducing_.unsqueeze(0), 1).defined();
  };
  const bool trains = is_training() && torch::GradMode::is_enabled();
  return draw_output(x, !trains && detail::Pass::current() == nullptr && has_features());
}

// Pathwise conditioning (Wilson et al. 2020): a function from the prior, moved to pass through a
// draw of the inducing values.
Tensor GpLayerImpl::function_values(const Tensor& h, detail::Pass& pass) const {
  // Each draw has features of its own, so the covariance over draws is exact for any number. More
  // of them only make a draw more nearly Gaussian.
  constexpr std::int64_t feature_count = 1024;
  const Tensor whitened = pass.weights(*block).mT();  // [draws, points, outputs]
  const std::int64_t draws = whitened.size(0);
  const std::int64_t points = inducing_.size(0);
  const RandomScope scope(pass.seed_for(*block));
  const Tensor x = h.expand({draws, -1, -1});
  const Tensor features = kernel_->random_features(
      torch::cat({inducing_.expand({draws, -1, -1}), x}, 1), feature_count);
  if (!features.defined())
    detail::refuse(
        "gvi::GpLayer: to draw whole functions, the kernel must override random_features");
  const Tensor prior = features.bmm(normal({draws, feature_count, outputs_}, x.options())) /
                       std::sqrt(feature_count);

  const Tensor gram = kernel_->forward(inducing_, inducing_);
  const Tensor root = factorise(gram);
  // The inducing values are the function's plus the jitter's noise.
  const Tensor jitter = (root[0][0].square() - gram[0][0]).detach().clamp_min(0);
  const Tensor at_points =
      prior.slice(1, 0, points) + jitter.sqrt() * normal(whitened.sizes(), x.options());
  const Tensor gaps = whitened - torch::linalg_solve_triangular(root, at_points, /*upper=*/false);
  const Tensor pulls = torch::linalg_solve_triangular(root.t(), gaps, /*upper=*/true);
  const Tensor cross =
      kernel_->forward(h.flatten(0, 1), inducing_).unflatten(0, h.sizes().slice(0, 2));
  return with_prior_mean(prior.slice(1, points) + cross.matmul(pulls), h);
}

std::pair<Tensor, Tensor> GpLayerImpl::joint_moments(const Tensor& x) const {
  const auto q = block->family()->gaussian();
  if (!q) detail::refuse("gvi::GpLayer::joint_moments: the family is not Gaussian");
  const Tensor rows = x.to(inducing_.options());
  const Tensor root = factorise(kernel_->forward(inducing_, inducing_));
  const Tensor a =
      torch::linalg_solve_triangular(root, kernel_->forward(rows, inducing_).t(), /*upper=*/false)
          .t();
  const Tensor spread = a.matmul(q->cholesky());
  return {with_prior_mean(a.mm(q->mean.t()), rows),
          kernel_->forward(rows, rows) - a.mm(a.t()) + spread.bmm(spread.mT())};
}

}  // namespace gvi
