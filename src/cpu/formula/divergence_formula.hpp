#pragma once

#include "cpu/formula/match.hpp"

namespace gvi::fused {

/// One block's divergence, as a sum over its coordinates.
class DivergenceFormula {
 public:
  /// The formula may be a Monte Carlo estimate with this many `draws`. With none it must be exact,
  /// and is recorded for one use.
  static Attempt<DivergenceFormula> of(const ObjectiveImpl::Block& block, std::int64_t draws = 0);
  /// Whether one block's formula serves the other.
  static bool same(const ObjectiveImpl::Block& a, const ObjectiveImpl::Block& b);

  /// Adds the gradient of `weight` times the divergence to the block's, and returns that product.
  double run(const loops::Loops& loops, const loops::Block& block, double weight);

 private:
  explicit DivergenceFormula(Formula formula) : formula_(std::move(formula)) {}

  Formula formula_;
  Symbol mean_;
  Symbol log_variance_;
  Symbol noise_;  // undefined if it is exact
  std::vector<float> draws_;
  Tensor prior_;  // its means and log scales, if each coordinate has its own
};

/// The prior of each coordinate, if that is Gaussian and cannot change during a fit.
std::optional<Gaussian> fixed_gaussian_prior(const RandomTensor& block);

}  // namespace gvi::fused
