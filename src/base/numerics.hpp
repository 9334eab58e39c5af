#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// A square root whose gradient is finite at 0.
inline Tensor safe_sqrt(const Tensor& x) { return x.clamp_min(1e-24).sqrt(); }

inline Tensor log_mean_exp(const Tensor& x, std::int64_t dim) {
  return x.logsumexp(dim) - std::log(static_cast<double>(x.size(dim)));
}

/// Standard normal draws whose second half along the first dimension mirrors the first.
Tensor antithetic(std::vector<std::int64_t> shape, const torch::TensorOptions& options);

/// Nodes and weights, in float64, of a rule for expectations under N(0, 1).
struct Quadrature {
  Tensor nodes;
  Tensor weights;
};
Quadrature gauss_hermite(std::int64_t points);

/// Mean and variance of relu(x) for x ~ N(mean, variance).
std::pair<Tensor, Tensor> relu_moments(const Tensor& mean, const Tensor& variance);

double normal_quantile(double p);

}  // namespace gvi::detail
