#pragma once

#include "gvi/family/family.hpp"
#include "gvi/family/prior.hpp"

namespace gvi::detail {

/// The three Gaussian families. `mixing` is undefined for mean-field. For the others it is free of
/// units: it is scaled by the sds, so that Adam's steps suit narrow and wide posteriors alike.
class GaussianFamily final : public FamilyModule<GaussianFamily> {
 public:
  enum class Shape : std::uint8_t { diagonal, full, low_rank };

  GaussianFamily(const Tensor& mean, double scale, Shape shape, std::int64_t rank = 0);
  void reset() override;
  void pretty_print(std::ostream& out) const override;

  Tensor sample(std::int64_t count) const override { return value().sample(count); }
  Tensor log_density(const Tensor& x) const override { return value().log_density(x); }
  Tensor mean() const override { return location; }
  std::optional<Gaussian> gaussian() const override { return value(); }
  void assign(const Gaussian& value) override;

  Shape shape;
  Tensor location;
  Tensor log_variance;
  Tensor mixing;

 private:
  Gaussian value() const;
};

/// A Gaussian as either side of a Pair. Unlike a family, it owns no parameters.
struct FixedGaussian : FamilyBase, PriorBase {
  explicit FixedGaussian(Gaussian value) : value(std::move(value)) {}
  Tensor sample(std::int64_t count) const override { return value.sample(count); }
  Tensor sample(std::int64_t count, const Tensor& /*like*/) const override { return sample(count); }
  Tensor log_density(const Tensor& x) const override { return value.log_density(x); }
  std::optional<Gaussian> gaussian() const override { return value; }
  std::optional<Gaussian> gaussian(const Tensor& /*like*/) const override { return value; }

  Gaussian value;
};

/// The kind of a family's covariance, if it is Gaussian. For the built-in ones that costs nothing.
std::optional<GaussianFamily::Shape> gaussian_shape(const Family& family);

}  // namespace gvi::detail
