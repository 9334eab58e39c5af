#include "gvi/latent.hpp"

#include "base/draws.hpp"
#include "base/error.hpp"
#include "base/numerics.hpp"
#include "base/tape.hpp"
#include "gvi/likelihood/symbolic.hpp"

namespace gvi {
namespace {

Tensor with_draws(const Tensor& values) {
  detail::require(values.dim() >= 1 && values.dim() <= 3, "gvi::Latent", "the shape",
                  values.sizes(), "[rows], [rows, outputs] or [draws, rows, outputs]");
  if (values.dim() == 1) return values.reshape({1, -1, 1});
  return values.dim() == 2 ? values.unsqueeze(0) : values;
}

}  // namespace

Latent::Latent(const Tensor& values) : mean(with_draws(values)) {}

Latent::Latent(const Tensor& mean, const Tensor& covariance) : Latent(mean) {
  if (!covariance.defined()) return;
  this->covariance = covariance.dim() == 4 ? covariance : with_draws(covariance);
  if (this->covariance.sizes().slice(0, 3) != this->mean.sizes() ||
      this->covariance.size(-1) != this->mean.size(-1)) {
    detail::refuse("gvi::Latent: the covariance's shape ", covariance.sizes(),
                   " does not go with the mean's ", mean.sizes());
  }
}

Tensor Latent::sample(std::int64_t count, bool same_for_rows) const {
  if (!covariance.defined()) return mean;
  const Tensor noise = detail::antithetic(
      {count, mean.size(0), same_for_rows ? 1 : mean.size(1), mean.size(2)}, mean.options());
  if (!correlated()) return (mean + detail::safe_sqrt(covariance) * noise).flatten(0, 1);
  // The covariance can be nearly singular, so it is factorised in float64 with a relative jitter.
  const Tensor wide = covariance.to(torch::kFloat64);
  const Tensor jitter = wide.diagonal(0, -2, -1) * 1e-6 + 1e-30;
  const Tensor factor = std::get<0>(torch::linalg_cholesky_ex(wide + jitter.diag_embed()));
  return (mean + (factor.to(mean.dtype()) * noise.unsqueeze(-2)).sum(-1)).flatten(0, 1);
}

Symbol detail::SymbolicLatent::sample(std::int64_t count, bool same_for_rows) const {
  if (!covariance.defined()) return mean;
  if (mean.tape() == nullptr) return {};
  const Symbol half =
      mean.tape()->noise(mean.size(-1), (count + 1) / 2 * mean.draws(), same_for_rows);
  const std::int64_t draws = count * mean.draws();
  const Symbol offsets = draws_from(safe_sqrt(covariance), 0, half.draws()) * half;
  return draws_from(mean, 0, draws) + draws_from(joined_draws(offsets, -offsets), 0, draws);
}

Targets::Targets(const Tensor& y, const torch::TensorOptions& options) {
  detail::require(y.dim() == 1 || y.dim() == 2, "gvi::Targets", "the shape", y.sizes(),
                  "[rows] or [rows, targets]");
  const Tensor cells = (y.dim() == 1 ? y.unsqueeze(1) : y).to(options.device(), options.dtype());
  const Tensor missing = cells.isnan();
  values = cells.masked_fill(missing, 0);
  observed = missing.logical_not().to(cells.dtype());
}

}  // namespace gvi
