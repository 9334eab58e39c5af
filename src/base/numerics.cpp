#include "base/numerics.hpp"

#include "gvi/random.hpp"

namespace gvi::detail {

Tensor antithetic(std::vector<std::int64_t> shape, const torch::TensorOptions& options) {
  const std::int64_t count = shape[0];
  shape[0] = (count + 1) / 2;
  const Tensor half = normal(shape, options);
  return count == 1 ? half : torch::cat({half, -half}).narrow(0, 0, count);
}

// Golub and Welsch (1969): the nodes are the eigenvalues of the recurrence's Jacobi matrix.
Quadrature gauss_hermite(std::int64_t points) {
  const c10::InferenceMode ordinary(false);  // callers keep the rule, and may later train with it
  const Tensor band = torch::arange(1, points, torch::kFloat64).sqrt();
  const auto [nodes, vectors] = torch::linalg_eigh(band.diag(1) + band.diag(-1));
  return {.nodes = nodes, .weights = vectors[0].square()};
}

namespace {

Tensor frobenius(const Tensor& matrices) {
  return safe_sqrt(matrices.square().sum({-2, -1}, true));
}

}  // namespace

Tensor polar_factor(const Tensor& matrices) {
  Tensor x = matrices.detach() / frobenius(matrices.detach());
  // Small singular values grow by half at each turn, so this reaches those down to 1e-8.
  for (int turn = 0; turn < 50; ++turn) x = x.baddbmm(x, x.mT().bmm(x), 1.5, -0.5);
  return x;
}

// It is the limit of |A^n|^(1/n), and each turn doubles n.
Tensor largest_eigenvalue(const Tensor& matrices) {
  Tensor power = matrices;
  Tensor log_bound = 0 * frobenius(matrices);
  for (int turn = 0; turn < 13; ++turn) {
    const Tensor norm = frobenius(power);
    log_bound = log_bound + norm.log() / (1 << turn);
    power = (power / norm).bmm(power / norm);
  }
  return log_bound.exp().flatten();
}

double normal_quantile(double p) {
  return torch::special_ndtri(torch::tensor(p, torch::kFloat64)).item<double>();
}

}  // namespace gvi::detail
