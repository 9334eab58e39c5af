#pragma once

#include <memory>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// A Gaussian of mean 0 whose precision is sparse. Tensors are on the CPU, and values in float64.
/// Once it is factored, any number of threads may read it.
class SparseGaussian {
 public:
  /// The key of the entry in row `i` and column `j`, either way round.
  static Tensor key(const Tensor& i, const Tensor& j, std::int64_t size) {
    return i.maximum(j) * size + i.minimum(j);
  }

  /// `keys` lists the precision's entries once each, the whole diagonal among them. This orders
  /// them, and refuses a factor that would not fit in memory.
  SparseGaussian(std::int64_t size, const Tensor& keys);
  ~SparseGaussian();
  SparseGaussian(const SparseGaussian&) = delete;
  SparseGaussian& operator=(const SparseGaussian&) = delete;

  /// Takes a value for each key. Throws NumericalError unless they are positive definite.
  void factor(const Tensor& values);

  /// The covariance times `columns`, `[size, any]`.
  Tensor solve(const Tensor& columns) const;
  /// Turns columns of standard normals into draws.
  Tensor draw(const Tensor& noise) const;
  /// The covariance's entries at any keys.
  Tensor covariance(const Tensor& keys) const;
  double log_det_precision() const;

 private:
  struct Factor;
  std::unique_ptr<Factor> factor_;
};

}  // namespace gvi::detail
