#pragma once

#include "gvi/piece.hpp"

/// A linear model is solved in whitened coordinates, in which the inputs are uncorrelated and have
/// sd 1. So nearly collinear inputs lose no accuracy. The last coordinate is the intercept.
namespace gvi::detail {

/// A Gaussian over whitened coordinates, `[size, outputs]` flattened.
struct Estimate {
  Tensor mean;
  Tensor factor;  // square, but not triangular; its square is the covariance
};

/// Applies `map`, `[any, size]`, to each output's part of `values`, `[size * outputs, ...]`.
Tensor by_output(const Tensor& map, const Tensor& values);

/// The rows' inputs, and the maps from whitened coordinates. It keeps no copy of the rows.
struct Design {
  /// `weights` say how much each row counts in the whitening.
  Design(Tensor inputs, const Tensor& weights);

  /// For inputs that are whitened already, and hold any intercept. The last coordinate is idle.
  static Design as_given(Tensor inputs);

  std::int64_t size() const { return x.size(1) + 1; }
  /// Some of the rows, centred and with a last column of ones.
  Tensor centred(const Tensor& some) const;
  /// The inputs among `columns` that are a constant plus a combination of the others there.
  std::vector<std::int64_t> collinear(const std::vector<std::int64_t>& columns) const;

  Tensor x;
  Tensor centre;       // [inputs]
  Tensor correlation;  // [inputs, inputs]
  Tensor gap;          // [inputs]: between an input's two values, or 0 if it has more
  Tensor is_seen;      // [size]: 0 for a direction in which the rows do not vary, and else 1
  // Each of these is [size, size], and gives coefficients:
  Tensor to_standard;  // of inputs with sd 1
  Tensor to_seen;      // of centred(), less the directions that are not seen
  Tensor to_block;     // of the inputs as they are

 private:
  Design() = default;
};

/// How many rows to take at once, so that this many numbers for each stay in the cache.
inline std::int64_t rows_at_once(std::int64_t numbers_per_row) {
  return std::clamp<std::int64_t>((1 << 17) / numbers_per_row, 256, 8192);
}

}  // namespace gvi::detail
