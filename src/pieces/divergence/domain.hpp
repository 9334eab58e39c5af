#pragma once

namespace gvi::detail {

/// Where projection stops, given a divergence's variance limit. Gradients explode at the limit
/// itself, and would spoil Adam's moments.
constexpr double projected_ratio(double limit) { return 1 + 0.9 * (limit - 1); }

}  // namespace gvi::detail
