#pragma once

#include "gvi/piece.hpp"

/// Which of a robust fit's errors may be left out of its spread.
namespace gvi::detail {

/// Whether most of the targets are one value, as in a column of mostly zeros.
bool is_mostly_tied(const Tensor& y);

/// A mask of the absolute `errors` that are outliers: more than about five sds out, and set
/// apart from the rest. A tail that thins out gradually is real, and none of it is marked.
Tensor outliers_among(const Tensor& errors);

}  // namespace gvi::detail
