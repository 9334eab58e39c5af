#pragma once

#include "gvi/piece.hpp"

namespace gvi::detail {

/// A root of the geometric mean of the draws' covariance and the inverse of their slopes', as in
/// nutpie. For a Gaussian that is exact, however little of it was seen. Both are `[count, size]`.
Tensor matched_root(const Tensor& positions, const Tensor& slopes);

/// Coordinates u in which a posterior is about a standard normal: a point is origin + root u. For a
/// small model the root is dense. For a larger one it is a diagonal, times a stretch along a few
/// axes.
class Metric {
 public:
  /// The rows of its state, each of `size` numbers.
  static std::int64_t state_rows(std::int64_t size);
  /// It keeps all that it knows in `state`.
  explicit Metric(Tensor state);

  /// Starts again, with the identity as the root.
  void reset(const Tensor& origin) const;
  void to_point(const double* u, double* point) const;
  /// A gradient in the point's coordinates, as one in u.
  void to_own_slope(const double* slope, double* own) const;
  /// Fits the root to draws and their slopes, in u. The last draw becomes the origin, and its slope
  /// in the new coordinates is returned.
  Tensor adapt(const Tensor& positions, const Tensor& slopes) const;

 private:
  /// Adds each axis's stretch of `x` to it.
  void stretch(double* x) const;
  Tensor adapt_axes(const Tensor& positions, const Tensor& slopes) const;

  Tensor state_;
  std::int64_t size_;
  const double* cells_;
  bool is_dense_;
};

}  // namespace gvi::detail
