#pragma once

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/family/family.hpp"
#include "inference/problem/locate.hpp"

namespace gvi::detail {

/// Any family of one group, moved and scaled so that its parameters count in the posterior's own
/// sds:
///
///     theta = centre + travel · shift + scale · (a draw of the base)
///
/// `scale` is diagonal, unless the base has a full covariance. `travel` is always dense, so that
/// even a mean field moves freely along a ridge.
class PlacedFamily final : public FamilyModule<PlacedFamily> {
 public:
  /// `like` is `[1, size]`, with the dtype and the device. The base starts with the sd
  /// `base_scale`.
  PlacedFamily(const FamilyFactory& family, const Place& place, const Tensor& like,
               double base_scale);
  void reset() override;
  void pretty_print(std::ostream& out) const override { out << base.describe(); }

  Tensor sample(std::int64_t count) const override;
  Tensor log_density(const Tensor& x) const override;
  std::optional<Gaussian> gaussian() const override;
  void assign(const Gaussian& value) override;

  /// Makes the mean's steps this many times as long as the place's, from where it is now.
  void set_stride(double stride);

  Family base;
  Tensor shift;   // [1, size]
  Tensor travel;  // [size, size]

 private:
  /// Its mean is the base's origin, and its covariance is `scale`'s square.
  Gaussian frame() const;

  Tensor centre_;
  Tensor log_scale_;
  Tensor factor_;  // if the scale is dense
  double stride_ = 1;
};

}  // namespace gvi::detail
