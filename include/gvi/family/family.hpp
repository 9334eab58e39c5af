#pragma once

#include <functional>
#include <optional>

#include "gvi/family/gaussian.hpp"

namespace gvi {

/// A trainable distribution over one block: independent groups of vectors, `[groups, size]`.
class FamilyBase {
 public:
  virtual ~FamilyBase() = default;

  /// `[count, groups, size]`, differentiable in the parameters.
  virtual Tensor sample(std::int64_t count) const = 0;
  /// One term per independent factor: `[count, groups, size]` or `[count, groups, 1]`.
  virtual Tensor log_density(const Tensor& x) const = 0;

  /// `[groups, size]`. Unless the family is Gaussian, the mean of 256 fixed draws.
  virtual Tensor mean() const;
  /// A Gaussian family gets closed-form divergences and the `local` and `moments` estimators.
  virtual std::optional<Gaussian> gaussian() const { return std::nullopt; }
  /// Sets the parameters to give this Gaussian. Throws if the family does not hold it.
  virtual void assign(const Gaussian& value);
};

using Family = Piece<FamilyBase>;

template <class Derived>
using FamilyModule = PieceModule<Derived, FamilyBase>;

/// Makes a block's family, centred on `mean`, `[groups, size]`, with sd `scale`.
using FamilyFactory = std::function<Family(const Tensor& mean, double scale)>;

/// Independent Gaussian coordinates. The cheapest family; it understates marginal variances.
FamilyFactory mean_field();
/// A Gaussian with any covariance, for blocks of up to Gaussian::dense_limit coordinates.
FamilyFactory full_covariance();
/// A Gaussian whose covariance is diagonal plus a matrix of this rank.
FamilyFactory low_rank(std::int64_t rank);
/// `depth` affine coupling layers (Dinh et al. 2017), for curved posteriors.
FamilyFactory flow(std::int64_t depth = 4);

}  // namespace gvi
