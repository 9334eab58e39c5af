#include "gvi/family/family.hpp"

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {

Tensor FamilyBase::mean() const {
  if (const auto exact = gaussian()) return exact->mean;
  const RandomScope scope(0);
  return sample(256).mean(0);
}

void FamilyBase::assign(const Gaussian& /*value*/) {
  detail::refuse("gvi::Family: this family cannot be set to a Gaussian");
}

namespace detail {

GaussianFamily::GaussianFamily(const Tensor& mean, double scale, Shape shape, std::int64_t rank)
    : shape(shape),
      location(mean.detach().contiguous().requires_grad_()),
      log_variance(torch::full_like(location, 2 * std::log(scale)).requires_grad_()) {
  const std::int64_t size = mean.size(1);
  if (shape == Shape::full) {
    require(size <= Gaussian::dense_limit, "gvi::full_covariance", "the block's size", size,
            text("at most ", Gaussian::dense_limit, "; use the low-rank family"));
    mixing = torch::zeros({mean.size(0), size, size}, mean.options()).requires_grad_();
  } else if (shape == Shape::low_rank) {  // zero loadings are a saddle point
    mixing = (0.01 * normal({mean.size(0), size, std::min(rank, size)}, mean.options()) /
              std::sqrt(static_cast<double>(size)))
                 .requires_grad_();
  }
  reset();
}

void GaussianFamily::reset() {
  own("mean", location);
  own("log_variance", log_variance);
  if (mixing.defined()) own("mixing", mixing);
}

void GaussianFamily::pretty_print(std::ostream& out) const {
  if (shape == Shape::low_rank) {
    out << "gvi::low_rank(" << mixing.size(2) << ")";
  } else {
    out << (shape == Shape::full ? "gvi::full_covariance()" : "gvi::mean_field()");
  }
}

Gaussian GaussianFamily::value() const {
  const Tensor log_scale = 0.5 * log_variance;
  Gaussian result{.mean = location, .log_scale = log_scale};
  if (shape == Shape::full) {
    const Tensor identity = torch::eye(location.size(1), location.options());
    const Tensor below = torch::ones_like(identity).tril_(-1);
    result.factor = identity.addcmul(mixing, below) * log_scale.exp().unsqueeze(1);
  } else if (shape == Shape::low_rank) {
    result.loadings = mixing * log_scale.exp().unsqueeze(2);
  }
  return result;
}

void GaussianFamily::assign(const Gaussian& value) {
  const torch::NoGradGuard no_grad;
  require(value.mean.sizes() == location.sizes(), "gvi::Family::assign", "the mean's shape",
          value.mean.sizes(), text(location.sizes()));
  if (shape == Shape::full) {
    const Tensor factor = value.cholesky();
    const Tensor scale = factor.diagonal(0, 1, 2);
    mixing.copy_((factor / scale.unsqueeze(1)).tril(-1));
    log_variance.copy_(2 * scale.log());
  } else if (value.diagonal()) {
    if (mixing.defined()) mixing.zero_();
    log_variance.copy_(2 * value.log_scale);
  } else if (mixing.defined() && value.loadings.defined() &&
             value.loadings.sizes() == mixing.sizes()) {
    mixing.copy_(value.loadings * (-value.log_scale).exp().unsqueeze(2));
    log_variance.copy_(2 * value.log_scale);
  } else {
    refuse("gvi::Family::assign: the family cannot hold this covariance");
  }
  location.copy_(value.mean);
}

std::optional<GaussianFamily::Shape> gaussian_shape(const Family& family) {
  if (const auto* built_in = family.as<GaussianFamily>()) return built_in->shape;
  const torch::NoGradGuard no_grad;
  const auto q = family->gaussian();
  if (!q) return std::nullopt;
  return q->diagonal() ? GaussianFamily::Shape::diagonal : GaussianFamily::Shape::full;
}

namespace {

FamilyFactory gaussian_factory(GaussianFamily::Shape shape, std::int64_t rank = 0) {
  return [=](const Tensor& mean, double scale) -> Family {
    return std::make_shared<GaussianFamily>(mean, scale, shape, rank);
  };
}

}  // namespace
}  // namespace detail

FamilyFactory mean_field() {
  return detail::gaussian_factory(detail::GaussianFamily::Shape::diagonal);
}

FamilyFactory full_covariance() {
  return detail::gaussian_factory(detail::GaussianFamily::Shape::full);
}

FamilyFactory low_rank(std::int64_t rank) {
  detail::require(rank >= 1 && rank <= 256, "gvi::low_rank", "rank", rank, "from 1 to 256");
  return detail::gaussian_factory(detail::GaussianFamily::Shape::low_rank, rank);
}

}  // namespace gvi
