#include "inference/problem/metric.hpp"

#include <numeric>

namespace gvi::detail {
namespace {

// The state's first row is the origin. A dense root's rows follow, and then its columns. Otherwise
// come the diagonal, each axis's stretch less 1, and the axes.
constexpr std::int64_t most_dense = 40;
constexpr std::int64_t most_axes = 32;
constexpr std::int64_t most_draws = 100;  // that the axes are found from

Tensor matrix_power(const Tensor& symmetric, double power) {
  const auto [values, vectors] = torch::linalg_eigh(symmetric);
  return (vectors * values.clamp_min(1e-14).pow(power)).mm(vectors.t());
}

Tensor matched_scales(const Tensor& positions, const Tensor& slopes) {
  return (positions.std(0) / slopes.std(0)).sqrt().nan_to_num(1, 10).clamp(1e-6, 1e6);
}

/// A root of the matrix M for which M of_slopes M = of_draws.
Tensor geometric_root(const Tensor& of_draws, const Tensor& of_slopes) {
  const Tensor unit = of_slopes.diagonal().mean();
  const auto [values, vectors] = torch::linalg_eigh(of_slopes / unit);
  const Tensor half = vectors * values.clamp_min(1e-14).sqrt();
  return (half / values.clamp_min(1e-14))
      .mm(matrix_power(half.t().mm(of_draws / unit).mm(half), 0.25));
}

void add_rows(const double* rows, const double* factors, std::int64_t size, double* sum) {
  for (std::int64_t k = 0; k < size; ++k) {
    const double factor = factors[k];
    for (std::int64_t i = 0; i < size; ++i) sum[i] += factor * rows[k * size + i];
  }
}

}  // namespace

Tensor matched_root(const Tensor& positions, const Tensor& slopes) {
  const auto covariance = [](const Tensor& draws) {
    const Tensor gaps = draws - draws.mean(0);
    const Tensor matrix = gaps.t().mm(gaps) / draws.size(0);
    // With few draws, correlations are mostly chance.
    const double share = draws.size(0) > 3 * draws.size(1) ? 1e-7 : 0.3;
    return matrix + (share * matrix.diagonal() + 1e-100).diag();
  };
  const Tensor scales = matched_scales(positions, slopes);
  return scales.unsqueeze(1) *
         geometric_root(covariance(positions / scales), covariance(slopes * scales));
}

std::int64_t Metric::state_rows(std::int64_t size) {
  return size <= most_dense ? 1 + 2 * size : 3 + most_axes;
}

Metric::Metric(Tensor state)
    : state_(std::move(state)),
      size_(state_.size(1)),
      cells_(state_.const_data_ptr<double>()),
      is_dense_(size_ <= most_dense) {}

void Metric::reset(const Tensor& origin) const {
  state_.zero_()[0].copy_(origin);
  (is_dense_ ? state_.slice(0, 1).view({2, size_, size_}).diagonal(0, 1, 2) : state_[1]).fill_(1);
}

// The axes are orthogonal, so they can take turns.
void Metric::stretch(double* x) const {
  const double* gains = cells_ + 2 * size_;
  for (std::int64_t k = 0; k < most_axes && gains[k] != 0; ++k) {
    const double* axis = cells_ + (3 + k) * size_;
    const double along = gains[k] * std::transform_reduce(x, x + size_, axis, 0.0);
    for (std::int64_t i = 0; i < size_; ++i) x[i] += along * axis[i];
  }
}

void Metric::to_point(const double* u, double* point) const {
  std::copy_n(is_dense_ ? cells_ : u, size_, point);
  if (is_dense_) return add_rows(cells_ + (1 + size_) * size_, u, size_, point);
  stretch(point);
  for (std::int64_t i = 0; i < size_; ++i) point[i] = cells_[i] + cells_[size_ + i] * point[i];
}

void Metric::to_own_slope(const double* slope, double* own) const {
  for (std::int64_t i = 0; i < size_; ++i) own[i] = is_dense_ ? 0 : cells_[size_ + i] * slope[i];
  is_dense_ ? add_rows(cells_ + size_, slope, size_, own) : stretch(own);
}

Tensor Metric::adapt(const Tensor& positions, const Tensor& slopes) const {
  const Tensor origin = torch::empty_like(state_[0]);
  to_point(positions[-1].contiguous().const_data_ptr<double>(), origin.data_ptr<double>());
  state_[0].copy_(origin);
  if (!is_dense_) return adapt_axes(positions, slopes);
  const Tensor change = matched_root(positions, slopes);
  const Tensor root = state_.narrow(0, 1, size_).mm(change);
  state_.slice(0, 1).copy_(torch::cat({root, root.t()}));
  return change.t().mv(slopes[-1]);
}

Tensor Metric::adapt_axes(const Tensor& positions, const Tensor& slopes) const {
  const Tensor axes = state_.slice(0, 3);
  const Tensor gains = state_[2].slice(0, 0, most_axes);
  // These are in the points' own units, but for the old diagonal.
  const Tensor x = positions + (positions.mm(axes.t()) * gains).mm(axes);
  const Tensor g = slopes - (slopes.mm(axes.t()) * (gains / (1 + gains))).mm(axes);
  const Tensor scales = matched_scales(x, g);
  const Tensor slope = g[-1] / state_[1];
  state_[1].mul_(scales);

  const auto centred = [](const Tensor& all) {
    const Tensor some = all.slice(0, 0, std::nullopt, 1 + (all.size(0) - 1) / most_draws);
    return (some - some.mean(0)) / std::sqrt(some.size(0));
  };
  const Tensor both = torch::cat({centred(x / scales), centred(g * scales)});
  const Tensor basis = both.size(0) < size_ ? std::get<0>(torch::linalg_qr(both.t()))
                                            : torch::eye(size_, torch::kFloat64);
  const std::vector<Tensor> seen = both.mm(basis).chunk(2);
  // A direction that neither has seen then keeps its scale.
  const Tensor ridge = 1e-5 * torch::eye(basis.size(1), torch::kFloat64);
  const Tensor root =
      geometric_root(ridge.addmm(seen[0].t(), seen[0]), ridge.addmm(seen[1].t(), seen[1]));
  const auto [variances, vectors] = torch::linalg_eigh(root.mm(root.t()));
  // Variances within a factor of 2 or so of 1 are mostly chance, and more so with fewer draws.
  const double chance =
      std::log(2 + 2 * static_cast<double>(basis.size(1)) / static_cast<double>(both.size(0)));
  const Tensor logs = variances.clamp_min(1e-12).log().nan_to_num();
  const Tensor kept = logs.abs().argsort(0, /*descending=*/true).slice(0, 0, most_axes);
  const std::int64_t count = kept.size(0);
  gains.zero_().slice(0, 0, count).copy_(((logs / 2).expm1() * (logs.abs() > chance)).take(kept));
  axes.slice(0, 0, count).copy_(basis.mm(vectors.index_select(1, kept)).t());

  Tensor own = torch::empty_like(slope);
  to_own_slope(slope.const_data_ptr<double>(), own.data_ptr<double>());
  return own;
}

}  // namespace gvi::detail
