#include "inference/problem/locate.hpp"

#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_located = 300;

}  // namespace

Tensor lower_root(const Tensor& root) {
  const Tensor lower = std::get<1>(torch::linalg_qr(root.t())).t();
  return lower * lower.diagonal().sign();
}

// Newton's method, in coordinates that it whitens as it goes. Curvature comes from slopes half a
// unit apart, so a loss with corners does as well as a smooth one.
std::optional<Place> locate(Energy& energy) {
  Tensor centre = energy.start(/*afresh=*/false);
  const std::int64_t size = centre.size(0);
  if (size > most_located) return std::nullopt;
  if (!energy(centre.unsqueeze(0)).first.isfinite().item<bool>()) {
    const Tensor others = centre + normal({32, size}, torch::kFloat64);
    const auto [least, best] = energy(others).first.min(0);
    if (!least.isfinite().item<bool>()) return std::nullopt;
    centre = others[best];
  }
  Tensor root = 0.1 * torch::eye(size, torch::kFloat64);
  const Tensor lengths =
      torch::constant_pad_nd(torch::arange(2, -22, -1, torch::kFloat64).exp2(), {1, 0})
          .unsqueeze(1);
  for (int round = 0; round < 100; ++round) {
    const auto [energies, slopes] =
        energy(centre + 0.5 * torch::cat({root.t(), -root.t(), root.new_zeros({1, size})}));
    if (!energies.isfinite().all().item<bool>()) {
      root = root / 4;
      continue;
    }
    const Tensor whitened = slopes.mm(root);
    const Tensor hessian = whitened.slice(0, 0, size) - whitened.slice(0, size, -1);
    const auto [values, vectors] = torch::linalg_eigh((hessian + hessian.t()) / 2);
    const Tensor curvatures = values.abs().clamp(1e-2, 1e6);
    root = root.mm(vectors * curvatures.rsqrt());
    const Tensor pull = root.t().mv(slopes[-1]);
    const Tensor trials = centre - lengths * root.mv(pull);
    const auto [least, best] = energy(trials).first.min(0);
    centre = trials[best];
    if (curvatures.log().abs().max().item<double>() < 0.5 &&
        (energies[-1] - least).item<double>() < 0.01)
      break;
  }
  Place place{.centre = centre, .root = lower_root(root)};
  if (!place.root.diagonal().log().isfinite().all().item<bool>()) return std::nullopt;
  return place;
}

}  // namespace gvi::detail
