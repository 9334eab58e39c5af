#include "gvi/likelihood/continuous.hpp"

#include <algorithm>
#include <span>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi {
namespace {

auto heteroscedastic_forecast(const auto& f, std::int64_t targets, double floor) {
  const auto sd = softplus(f.narrow(-1, targets, targets)) + floor;
  return location_scale(detail::NormalShape(), f.narrow(-1, 0, targets), sd.log());
}

}  // namespace

void AdditiveNoise::initialise(const char* where, const NoiseOptions& options) {
  const double scale = detail::positive(where, "scale", options.scale);
  floor_ = options.learn ? scale * detail::probability(where, "floor", options.floor) : 0;
  // Kept in float64 until a model's dtype is known, so that a fixed scale is exact in either.
  log_variance =
      torch::full({detail::positive(where, "targets", options.targets)}, 2 * std::log(scale),
                  torch::dtype(torch::kFloat64).requires_grad(options.learn));
}

Tensor AdditiveNoise::start(const TargetFacts& facts) {
  if (!facts.spread.defined()) return {};
  if (floor_ > 0)
    log_variance.detach().copy_(2 * facts.spread.masked_fill(facts.spread == 0, 1).log());
  return facts.median;
}

void AdditiveNoise::project() {
  if (floor_ == 0) return;
  const double least = 2 * std::log(floor_);
  // Looking is much cheaper than clamping, for a small network's step.
  if (log_variance.is_cpu() && log_variance.scalar_type() == torch::kFloat32 &&
      log_variance.is_contiguous()) {
    const std::span values(log_variance.const_data_ptr<float>(), targets());
    if (std::ranges::min(values) > least) return;
  }
  log_variance.detach().clamp_min_(least);
}

/// The formulas for independent outputs, on tensors or symbols.
struct GaussianLikelihoodImpl::Formulas final : detail::SymbolicLikelihood {
  explicit Formulas(const GaussianLikelihoodImpl& noise) : noise(noise) {}

  auto expected_log(const auto& mean, const auto& variance, const auto& y) const {
    return y.sum(
        formulas::expected_log_density(y.values - mean, variance, noise.log_scale_like(mean)));
  }
  auto log_expected(const auto& f, const auto& y, double power) const {
    return y.sum(formulas::log_expected_power(y.values - f.mean, f.covariance,
                                              noise.log_scale_like(f.mean), power));
  }
  auto widened(const auto& f) const {
    return location_scale(
        detail::NormalShape(), f.mean,
        0.5 * (f.covariance + detail::lifted(noise.log_variance, f.mean).exp()).log());
  }

  detail::SymbolicForecastPtr marginal(const detail::SymbolicLatent& f) const override {
    return widened(f);
  }
  detail::SymbolicForecastPtr forecast(const Symbol& f) const override {
    return location_scale(detail::NormalShape(), f, noise.log_scale_like(f));
  }
  Symbol expected_log_density(const detail::SymbolicLatent& f,
                              const detail::SymbolicTargets& y) const override {
    return expected_log(f.mean, f.covariance, y);
  }
  Symbol log_expected_power(const detail::SymbolicLatent& f, const detail::SymbolicTargets& y,
                            double power) const override {
    return log_expected(f, y, power);
  }

  const GaussianLikelihoodImpl& noise;
};

detail::SymbolicLikelihoodPtr GaussianLikelihoodImpl::symbolic() const {
  return std::make_unique<Formulas>(*this);
}

GaussianLikelihoodImpl::GaussianLikelihoodImpl(const NoiseOptions& options) {
  initialise("gvi::GaussianLikelihood", options);
  reset();
}

ForecastPtr GaussianLikelihoodImpl::forecast(const Tensor& f) const {
  return location_scale(detail::NormalShape(), f, log_scale_like(f));
}

Tensor GaussianLikelihoodImpl::expected_log_density(const Latent& f, const Targets& y) const {
  return Formulas(*this).expected_log(f.mean, f.variance(), y);
}

Tensor GaussianLikelihoodImpl::log_expected_power(const Latent& f, const Targets& y,
                                                  double power) const {
  if (!f.correlated()) return Formulas(*this).log_expected(f, y, power);
  const Tensor log_sd = log_scale_like(f.mean);
  // In units of the noise. A missing target's row and column drop out.
  const Tensor unit = (y.observed * (-log_sd).exp()).to(torch::kFloat64);
  const Tensor widened = power * f.covariance * unit.unsqueeze(-1) * unit.unsqueeze(-2) +
                         torch::eye(targets(), unit.options());
  const Tensor factor = std::get<0>(torch::linalg_cholesky_ex(widened));
  const Tensor residual = ((y.values - f.mean) * unit).unsqueeze(-1);
  const Tensor solved = detail::solve_lower(factor, residual);
  const Tensor terms = factor.diagonal(0, -2, -1).log() + 0.5 * power * solved.squeeze(-1).square();
  return -power * y.sum(log_sd + formulas::half_log_two_pi) - terms.sum(-1).to(f.mean.dtype());
}

ForecastPtr GaussianLikelihoodImpl::marginal(const Latent& f) const {
  return f.correlated() ? nullptr : Formulas(*this).widened(f);
}

StudentTLikelihoodImpl::StudentTLikelihoodImpl(double dof, const NoiseOptions& options)
    : dof_(detail::checked_dof("gvi::StudentTLikelihood", dof)) {
  initialise("gvi::StudentTLikelihood", options);
  reset();
}

ForecastPtr StudentTLikelihoodImpl::forecast(const Tensor& f) const {
  return location_scale(detail::StudentShape{dof_}, f, log_scale_like(f));
}

detail::SymbolicLikelihoodPtr StudentTLikelihoodImpl::symbolic() const {
  return detail::with_forecast([this](const Symbol& f) {
    return location_scale(detail::StudentShape{dof_}, f, log_scale_like(f));
  });
}

LaplaceLikelihoodImpl::LaplaceLikelihoodImpl(const NoiseOptions& options) {
  initialise("gvi::LaplaceLikelihood", options);
  reset();
}

ForecastPtr LaplaceLikelihoodImpl::forecast(const Tensor& f) const {
  return location_scale(detail::LaplaceShape(), f, log_scale_like(f));
}

detail::SymbolicLikelihoodPtr LaplaceLikelihoodImpl::symbolic() const {
  return detail::with_forecast([this](const Symbol& f) {
    return location_scale(detail::LaplaceShape(), f, log_scale_like(f));
  });
}

HeteroscedasticLikelihoodImpl::HeteroscedasticLikelihoodImpl(std::int64_t targets, double floor)
    : targets_(detail::positive("gvi::HeteroscedasticLikelihood", "targets", targets)),
      floor_(detail::positive("gvi::HeteroscedasticLikelihood", "floor", floor)) {}

ForecastPtr HeteroscedasticLikelihoodImpl::forecast(const Tensor& f) const {
  return heteroscedastic_forecast(f, targets_, floor_);
}

detail::SymbolicLikelihoodPtr HeteroscedasticLikelihoodImpl::symbolic() const {
  return detail::with_forecast(
      [this](const Symbol& f) { return heteroscedastic_forecast(f, targets_, floor_); });
}

}  // namespace gvi
