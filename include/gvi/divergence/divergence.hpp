#pragma once

#include <limits>
#include <string_view>

#include "gvi/divergence/pair.hpp"
#include "gvi/family/random_tensor.hpp"
#include "gvi/symbol.hpp"

// The interface of a divergence D(q, prior). Any module that implements it can join an objective.
namespace gvi {

/// One coordinate of a Gaussian posterior, against the same coordinate of a Gaussian prior.
template <class T>
struct Coordinate {
  T shift;            // the posterior's mean less the prior's, over the prior's sd
  T log_ratio;        // the log of the posterior's sd over the prior's
  T prior_log_scale;  // the log of the prior's sd
};

/// Says how much uncertainty surrounds the good parameters. A divergence defines `evaluate`.
class DivergenceBase {
 public:
  virtual ~DivergenceBase() = default;

  /// D(q, prior) for one block, as a scalar.
  virtual Tensor evaluate(const Pair& pair) const = 0;
  /// It is finite only while q's covariance is below this multiple of a Gaussian prior's.
  virtual double variance_limit() const { return std::numeric_limits<double>::infinity(); }
  /// One term of a sum over coordinates, for the fused step; undefined if there is no such formula.
  virtual Symbol symbolic(const Coordinate<Symbol>& /*x*/) const { return {}; }

  /// evaluate(), in the block's dtype; a RandomTensor converts to a Pair. On the CPU, a value that
  /// is not finite throws a NumericalError that names the block and the remedy.
  Tensor forward(const Pair& pair, std::string_view block_name = {}) const;

  /// Shrinks the block's covariance, if need be, to well inside variance_limit().
  void project(const RandomTensor& block) const;
};

using Divergence = Piece<DivergenceBase>;

template <class Derived>
using DivergenceModule = PieceModule<Derived, DivergenceBase>;

}  // namespace gvi
