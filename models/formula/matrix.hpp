#pragma once

#include "gvi/data/encoding.hpp"
#include "gvi/piece.hpp"

namespace gvi::detail {

/// Encoded cells, with no copy.
inline Tensor to_tensor(Matrix matrix) {
  const auto owner = std::make_shared<std::vector<double>>(std::move(matrix.values));
  return torch::from_blob(
      owner->data(), {matrix.rows, matrix.columns}, [owner](void* /*data*/) {}, torch::kFloat64);
}

}  // namespace gvi::detail
