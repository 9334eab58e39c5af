#pragma once

#include "gvi/divergence/pair.hpp"

// Where a divergence's formulas hold, so that autograd and the fused step keep to the same bounds.
namespace gvi::detail {

/// Whether the formulas for one coordinate apply. They hold in float32 next to a parameter of 1.
inline bool factorises(const Pair& pair) {
  return pair.gaussian() && pair.q().diagonal() && pair.p().diagonal();
}

/// Where projection stops, given a divergence's variance limit. Gradients explode at the limit
/// itself, and would spoil Adam's moments.
constexpr double projected_ratio(double limit) { return 1 + 0.9 * (limit - 1); }

}  // namespace gvi::detail
