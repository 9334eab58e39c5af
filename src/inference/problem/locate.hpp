#pragma once

#include <optional>

#include "gvi/train/problem.hpp"

namespace gvi::detail {

/// Where a posterior is, and how wide, in float64 on the CPU.
struct Place {
  Tensor centre;  // [size]
  Tensor root;    // [size, size], lower triangular: its covariance is about root root'
};

/// A mode, with the curvature over about a standard deviation. It is empty for a very large model,
/// or if the energy is nowhere finite near the start.
std::optional<Place> locate(Energy& energy);

/// The lower triangular matrix with the same product with its transpose.
Tensor lower_root(const Tensor& root);

}  // namespace gvi::detail
