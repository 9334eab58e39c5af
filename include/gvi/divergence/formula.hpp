#pragma once

#include "gvi/divergence/divergence.hpp"

// Divergences that are written once, and give the same value under autograd and in the fused step.
namespace gvi {

namespace detail {
/// Every coordinate of a pair of Gaussians that have no correlations. Any other pair is refused.
Coordinate<Tensor> coordinates(const Pair& pair);
}  // namespace detail

/// The base of a divergence between mean-field Gaussians that is a sum over their coordinates, and
/// is written once, as a template, for tensors and for symbols. It then runs in the fused step
/// where that applies, and under autograd elsewhere. `Derived` defines
///
///     auto formula(const auto& x) const;  // the term of one Coordinate
template <class Derived>
class FormulaDivergence : public DivergenceModule<Derived> {
 public:
  /// Override it to take other families and priors too.
  Tensor evaluate(const Pair& pair) const override {
    return static_cast<const Derived&>(*this).formula(detail::coordinates(pair)).sum();
  }
  Symbol symbolic(const Coordinate<Symbol>& x) const final {
    return static_cast<const Derived&>(*this).formula(x);
  }
};

}  // namespace gvi
