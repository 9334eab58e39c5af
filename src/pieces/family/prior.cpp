#include "gvi/family/prior.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi {
namespace {

Tensor constant(double value, const Tensor& like) { return torch::full({}, value, like.options()); }
Symbol constant(double value, const Symbol& like) { return 0 * like + value; }

/// The log density at x of a location-scale shape, centred on 0.
template <class T>
T centred(auto shape, const T& x, double scale) {
  return location_scale(shape, constant(0, x), constant(std::log(scale), x))->log_density(x);
}

Tensor centred_draws(auto shape, std::int64_t count, const Tensor& like, double scale) {
  const Tensor zeros = torch::zeros({count, like.size(0), like.size(1)}, like.options());
  return location_scale(shape, zeros, constant(std::log(scale), like))->sample();
}

Symbol logaddexp(const Symbol& a, const Symbol& b) { return a + softplus(b - a); }

template <class T>
T scale_mixture(const T& x, double wide, double narrow, double share) {
  return logaddexp(std::log(share) + centred(detail::NormalShape(), x, wide),
                   std::log1p(-share) + centred(detail::NormalShape(), x, narrow));
}

Family family_holding(const Gaussian& gaussian) {
  const Family family = (gaussian.diagonal() ? mean_field() : full_covariance())(gaussian.mean, 1);
  family->assign(gaussian);
  return family;
}

}  // namespace

GaussianPriorImpl::GaussianPriorImpl(double scale, double mean)
    : scale_(detail::positive("gvi::GaussianPrior", "scale", scale)),
      mean_(detail::require(std::isfinite(mean), "gvi::GaussianPrior", "mean", mean, "finite")) {}

Tensor GaussianPriorImpl::log_density(const Tensor& x) const {
  return centred(detail::NormalShape(), x - mean_, scale_);
}

Tensor GaussianPriorImpl::sample(std::int64_t count, const Tensor& like) const {
  return mean_ + scale_ * normal({count, like.size(0), like.size(1)}, like.options());
}

std::optional<Gaussian> GaussianPriorImpl::gaussian(const Tensor& like) const {
  return Gaussian{.mean = like.new_full({}, mean_).expand(like.sizes()),
                  .log_scale = constant(std::log(scale_), like).expand(like.sizes())};
}

LaplacePriorImpl::LaplacePriorImpl(double scale)
    : scale_(detail::positive("gvi::LaplacePrior", "scale", scale)) {}

Tensor LaplacePriorImpl::log_density(const Tensor& x) const {
  return centred(detail::LaplaceShape(), x, scale_);
}

Symbol LaplacePriorImpl::symbolic(const Symbol& x) const {
  return centred(detail::LaplaceShape(), x, scale_);
}

Tensor LaplacePriorImpl::sample(std::int64_t count, const Tensor& like) const {
  return centred_draws(detail::LaplaceShape(), count, like, scale_);
}

StudentTPriorImpl::StudentTPriorImpl(double scale, double dof)
    : scale_(detail::positive("gvi::StudentTPrior", "scale", scale)),
      dof_(detail::checked_dof("gvi::StudentTPrior", dof)) {}

Tensor StudentTPriorImpl::log_density(const Tensor& x) const {
  return centred(detail::StudentShape{dof_}, x, scale_);
}

Symbol StudentTPriorImpl::symbolic(const Symbol& x) const {
  return centred(detail::StudentShape{dof_}, x, scale_);
}

Tensor StudentTPriorImpl::sample(std::int64_t count, const Tensor& like) const {
  return centred_draws(detail::StudentShape{dof_}, count, like, scale_);
}

ScaleMixturePriorImpl::ScaleMixturePriorImpl(double wide, double narrow, double share)
    : wide_(detail::positive("gvi::ScaleMixturePrior", "wide", wide)),
      narrow_(detail::positive("gvi::ScaleMixturePrior", "narrow", narrow)),
      share_(detail::probability("gvi::ScaleMixturePrior", "share", share)) {}

Tensor ScaleMixturePriorImpl::log_density(const Tensor& x) const {
  return scale_mixture(x, wide_, narrow_, share_);
}

Symbol ScaleMixturePriorImpl::symbolic(const Symbol& x) const {
  return scale_mixture(x, wide_, narrow_, share_);
}

Tensor ScaleMixturePriorImpl::sample(std::int64_t count, const Tensor& like) const {
  const Tensor noise = normal({2, count, like.size(0), like.size(1)}, like.options());
  return torch::where(noise[0] < detail::normal_quantile(share_), wide_ * noise[1],
                      narrow_ * noise[1]);
}

FittedPriorImpl::FittedPriorImpl(const Family& posterior)
    : family_(posterior), shape_(posterior->mean().sizes().vec()) {
  reset();
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(false);
}

FittedPriorImpl::FittedPriorImpl(const Gaussian& gaussian)
    : FittedPriorImpl(family_holding(gaussian)) {}

const Family& FittedPriorImpl::family_for(const Tensor& like) const {
  const at::IntArrayRef block = like.sizes().slice(like.dim() - 2);
  detail::require(block == shape_, "gvi::FittedPrior", "the block's shape", block,
                  detail::text("the fitted one's ", at::IntArrayRef(shape_)));
  return family_;
}

}  // namespace gvi
