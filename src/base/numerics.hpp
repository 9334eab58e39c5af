#pragma once

#include <numbers>

#include "base/formulas.hpp"
#include "gvi/piece.hpp"

// Small numerical routines, and moves between devices and dtypes, that several layers share.
namespace gvi::detail {

/// A square root whose gradient is finite at 0.
template <class T>
T safe_sqrt(const T& x) {
  return x.clamp_min(1e-24).sqrt();
}

inline Tensor log_mean_exp(const Tensor& x, std::int64_t dim) {
  return x.logsumexp(dim) - std::log(static_cast<double>(x.size(dim)));
}

/// In float64 on the CPU. Some devices have no float64, so it moves first.
inline Tensor on_host(const Tensor& x) { return x.cpu().to(torch::kFloat64); }

/// `x` on `device`. Only a copy from the CPU may skip the wait: the device runs its work in order,
/// but the CPU could read a copy from the device before it has arrived.
inline Tensor moved_to(torch::Device device, const Tensor& x) {
  return x.to(device, /*non_blocking=*/x.is_cpu());
}

/// A constant in the dtype and on the device of `like`.
inline Tensor beside(const Tensor& like, const Tensor& constant) {
  return moved_to(like.device(), constant.to(like.scalar_type()));
}

/// Gives a module the dtype and device of `like`. The cast happens on the CPU's side of the move.
inline void move_beside(const Tensor& like, torch::nn::Module& module) {
  if (like.is_cpu()) module.to(like.device());
  module.to(like.scalar_type());
  module.to(like.device());
}

/// While it lives, autocast is off. Variances and divergences do not survive half precision.
struct FullPrecision {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

/// `x`, in `dtype` if autocast left it in half precision.
inline Tensor widened(const Tensor& x, torch::ScalarType dtype = torch::kFloat32) {
  return x.defined() && c10::isReducedFloatingType(x.scalar_type()) ? x.to(dtype) : x;
}

/// L^-1 x, for a lower triangular L.
inline Tensor solve_lower(const Tensor& lower, const Tensor& x) {
  return torch::linalg_solve_triangular(lower, x, /*upper=*/false);
}

// LibTorch's eigenvalues and singular values wait for the device. These two need only products.

/// U V' for each matrix U S V' of a batch, by the Newton-Schulz iteration. It has no gradient.
Tensor polar_factor(const Tensor& matrices);
/// For each of a batch of positive semidefinite matrices, an upper bound within about 0.1%.
Tensor largest_eigenvalue(const Tensor& matrices);

/// Standard normal draws whose second half along the first dimension mirrors the first.
Tensor antithetic(std::vector<std::int64_t> shape, const torch::TensorOptions& options);

/// Nodes and weights, in float64, of a rule for expectations under N(0, 1).
struct Quadrature {
  Tensor nodes;
  Tensor weights;
};
Quadrature gauss_hermite(std::int64_t points);

/// Mean and variance of relu(x) for x ~ N(mean, variance).
template <class T>
std::pair<T, T> relu_moments(const T& mean, const T& variance) {
  const T sd = safe_sqrt(variance);
  const T active = mean.gt(0).type_as(mean);
  const T distance = (mean * (2 * active - 1) / sd).clamp_max(12);
  const T density = formulas::normal_log_density(distance).exp();
  const T tail = 0.5 * erfc(distance / std::numbers::sqrt2);
  const auto moments = formulas::relu_moments(mean, sd, active, distance, density, tail);
  return {moments.mean, moments.variance.clamp_min(0)};
}

double normal_quantile(double p);

}  // namespace gvi::detail
