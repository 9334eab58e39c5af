#include "gvi/family/gaussian.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "gvi/random.hpp"
#include "pieces/family/gaussian_algebra.hpp"

namespace gvi {
namespace {

void require_dense(const Gaussian& gaussian) {
  if (gaussian.mean.size(1) > Gaussian::dense_limit) {
    detail::refuse("this needs a dense covariance, and ", gaussian.mean.size(1),
                   " coordinates are more than its limit of ", Gaussian::dense_limit);
  }
}

}  // namespace

Gaussian Gaussian::from_covariance(const Tensor& mean, const Tensor& covariance) {
  const std::int64_t size = mean.size(-1);
  const auto [factor, status] = torch::linalg_cholesky_ex(covariance.reshape({-1, size, size}));
  if (status.any().item<bool>()) {
    detail::refuse("gvi::Gaussian: the covariance is not positive definite");
  }
  return {.mean = mean.reshape({-1, size}),
          .log_scale = factor.diagonal(0, 1, 2).log(),
          .factor = factor};
}

Tensor Gaussian::variance() const {
  if (factor.defined()) return (factor * factor).sum(2);
  const Tensor own = (2 * log_scale).exp();
  return loadings.defined() ? own + loadings.square().sum(2) : own;
}

Tensor Gaussian::covariance() const {
  require_dense(*this);
  if (factor.defined()) return factor.bmm(factor.mT());
  const Tensor own = (2 * log_scale).exp().diag_embed();
  return loadings.defined() ? own.baddbmm(loadings, loadings.mT()) : own;
}

Tensor Gaussian::cholesky() const {
  require_dense(*this);
  if (factor.defined()) return factor;
  if (diagonal()) return log_scale.exp().diag_embed();
  return detail::cholesky_or_nan(to(torch::kFloat64).covariance()).to(mean.dtype());
}

Tensor detail::conditional_log_scale(const Gaussian& gaussian) {
  const auto& [mean, log_scale, factor, loadings] = gaussian;
  if (!loadings.defined()) return log_scale;
  // Conditioning on a coordinate adds its outer product to the precision of the shared factors.
  const Tensor u = (loadings * (-log_scale).exp().unsqueeze(2)).to(torch::kFloat64).unsqueeze(3);
  const Tensor outer = u * u.mT();
  const Tensor precision = outer.cumsum(1) - outer + torch::eye(u.size(2), u.options());
  const Tensor solved = solve_lower(cholesky_or_nan(precision), u);
  return log_scale + 0.5 * solved.square().sum({2, 3}).log1p().to(mean.dtype());
}

Tensor Gaussian::half_log_det() const {
  if (!loadings.defined()) return log_scale.sum();
  return 0.5 * detail::LowRankMatrix((2 * log_scale).exp(), loadings, 1).log_det().sum();
}

Tensor detail::variance_along(const Gaussian& gaussian, const Tensor& x) {
  const auto& [mean, log_scale, factor, loadings] = gaussian;
  if (factor.defined()) return x.matmul(factor).square().sum(2).t();
  const Tensor own = x.square().mm((2 * log_scale).exp().t());
  return loadings.defined() ? own + x.matmul(loadings).square().sum(2).t() : own;
}

Tensor Gaussian::sample(std::int64_t count) const {
  const auto through = [&](const Tensor& matrix) {
    const Tensor noise = normal({mean.size(0), count, matrix.size(2)}, mean.options());
    return noise.bmm(matrix.mT()).transpose(0, 1);
  };
  if (factor.defined()) return mean + through(factor);
  const Tensor own =
      mean.addcmul(log_scale.exp(), normal({count, mean.size(0), mean.size(1)}, mean.options()));
  return loadings.defined() ? own + through(loadings) : own;
}

Tensor Gaussian::log_density(const Tensor& x) const {
  const Tensor gap = x - mean;
  if (diagonal()) {
    return -0.5 * (gap * (-log_scale).exp()).square() - log_scale - formulas::half_log_two_pi;
  }
  const Tensor columns = gap.permute({1, 2, 0});  // [groups, size, count]
  Tensor exponent;
  if (factor.defined()) {
    const Tensor z = detail::solve_lower(factor, columns);
    exponent = 0.5 * z.square().sum(1) + log_scale.sum(1, true);
  } else {
    const detail::LowRankMatrix matrix((2 * log_scale).exp(), loadings, 1);
    exponent = 0.5 * (matrix.inverse_form(columns) + matrix.log_det().unsqueeze(1));
  }
  return -exponent.t().unsqueeze(2) - static_cast<double>(mean.size(1)) * formulas::half_log_two_pi;
}

Gaussian Gaussian::to(torch::ScalarType dtype) const {
  const auto cast = [&](const Tensor& t) { return t.defined() ? t.to(dtype) : t; };
  return {.mean = cast(mean),
          .log_scale = cast(log_scale),
          .factor = cast(factor),
          .loadings = cast(loadings)};
}

Gaussian Gaussian::standardised(const Gaussian& reference) const {
  const Tensor gap = mean - reference.mean;
  if (reference.diagonal()) {
    const Tensor unit = (-reference.log_scale).exp();
    const auto rows = [&](const Tensor& t) { return t.defined() ? t * unit.unsqueeze(2) : t; };
    return {.mean = gap * unit,
            .log_scale = log_scale - reference.log_scale,
            .factor = rows(factor),
            .loadings = rows(loadings)};
  }
  const Tensor root = reference.cholesky();
  const Tensor whitened = detail::solve_lower(root, cholesky());
  return {.mean = detail::solve_lower(root, gap.unsqueeze(2)).squeeze(2),
          .log_scale = whitened.diagonal(0, 1, 2).log(),
          .factor = whitened};
}

}  // namespace gvi
