#include "gvi/likelihood/continuous.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi {

void AdditiveNoise::initialise(const char* where, const NoiseOptions& options) {
  const double scale = detail::positive(where, "scale", options.scale);
  floor_ = options.learn ? scale * detail::probability(where, "floor", options.floor) : 0;
  // Kept in float64 until a model's dtype is known, so that a fixed scale is exact in either.
  log_variance =
      torch::full({detail::positive(where, "targets", options.targets)}, 2 * std::log(scale),
                  torch::dtype(torch::kFloat64).requires_grad(options.learn));
}

void AdditiveNoise::project() {
  if (floor_ > 0) log_variance.detach().clamp_min_(2 * std::log(floor_));
}

GaussianLikelihoodImpl::GaussianLikelihoodImpl(const NoiseOptions& options) {
  initialise("gvi::GaussianLikelihood", options);
  reset();
}

ForecastPtr GaussianLikelihoodImpl::forecast(const Tensor& f) const {
  return detail::normal_forecast(f, log_scale_like(f));
}

Tensor GaussianLikelihoodImpl::expected_log_density(const Latent& f, const Targets& y) const {
  const Tensor variance = f.correlated() ? f.covariance.diagonal(0, -2, -1) : f.covariance;
  return y.sum(formulas::expected_log_density(y.values - f.mean, variance, log_scale_like(f.mean)));
}

Tensor GaussianLikelihoodImpl::log_expected_power(const Latent& f, const Targets& y,
                                                  double power) const {
  const Tensor log_noise = log_scale_like(f.mean);
  if (!f.correlated()) {
    return y.sum(formulas::log_expected_power(y.values - f.mean, f.covariance, log_noise, power));
  }
  // In units of the noise. A missing target's row and column drop out.
  const Tensor unit = (y.observed * (-log_noise).exp()).to(torch::kFloat64);
  const Tensor widened = power * f.covariance * unit.unsqueeze(-1) * unit.unsqueeze(-2) +
                         torch::eye(targets(), unit.options());
  const Tensor factor = std::get<0>(torch::linalg_cholesky_ex(widened));
  const Tensor residual = ((y.values - f.mean) * unit).unsqueeze(-1);
  const Tensor solved = torch::linalg_solve_triangular(factor, residual, /*upper=*/false);
  const Tensor terms = factor.diagonal(0, -2, -1).log() + 0.5 * power * solved.squeeze(-1).square();
  return -power * y.sum(log_noise + formulas::half_log_two_pi) - terms.sum(-1).to(f.mean.dtype());
}

ForecastPtr GaussianLikelihoodImpl::marginal(const Latent& f) const {
  if (f.correlated()) return nullptr;
  const Tensor noise = log_variance.to(f.mean.dtype()).exp();
  return detail::normal_forecast(f.mean, 0.5 * (f.covariance + noise).log());
}

StudentTLikelihoodImpl::StudentTLikelihoodImpl(double dof, const NoiseOptions& options)
    : dof_(detail::checked_dof("gvi::StudentTLikelihood", dof)) {
  initialise("gvi::StudentTLikelihood", options);
  reset();
}

ForecastPtr StudentTLikelihoodImpl::forecast(const Tensor& f) const {
  return detail::student_t_forecast(f, log_scale_like(f), dof_);
}

LaplaceLikelihoodImpl::LaplaceLikelihoodImpl(const NoiseOptions& options) {
  initialise("gvi::LaplaceLikelihood", options);
  reset();
}

ForecastPtr LaplaceLikelihoodImpl::forecast(const Tensor& f) const {
  return detail::laplace_forecast(f, log_scale_like(f));
}

HeteroscedasticLikelihoodImpl::HeteroscedasticLikelihoodImpl(std::int64_t targets, double floor)
    : targets_(detail::positive("gvi::HeteroscedasticLikelihood", "targets", targets)),
      floor_(detail::positive("gvi::HeteroscedasticLikelihood", "floor", floor)) {}

ForecastPtr HeteroscedasticLikelihoodImpl::forecast(const Tensor& f) const {
  const Tensor sd = torch::softplus(f.narrow(-1, targets_, targets_)) + floor_;
  return detail::normal_forecast(f.narrow(-1, 0, targets_), sd.log());
}

}  // namespace gvi
