#include "inference/blackbox/locate.hpp"

#include <c10/util/Exception.h>
#include <torch/autograd.h>

#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_located = 300;

}  // namespace

std::pair<Tensor, Tensor> Landscape::operator()(const Tensor& points) const {
  const auto in_parts = [&](std::int64_t size) {
    std::vector<Tensor> energies;
    std::vector<Tensor> slopes;
    for (const Tensor& part : points.split(size))
      std::tie(energies.emplace_back(), slopes.emplace_back()) = (*this)(part);
    return std::pair(torch::cat(energies), torch::cat(slopes));
  };
  const std::int64_t most = std::max<std::int64_t>(4, 2'000'000 / rows_of(data));
  if (points.size(0) > most) return in_parts(most);
  const auto nowhere = [&] {
    return points.size(0) > 1
               ? in_parts(1)
               : std::pair(points.new_full({1}, HUGE_VAL), torch::zeros_like(points));
  };
  try {
    const torch::AutoGradMode graph(true);
    const Tensor theta =
        points.to(model.start.device(), model.start.scalar_type()).detach().requires_grad_();
    const Tensor energy = energy_of(model, theta, data, prior_weight);
    const Tensor slope =
        on_host(torch::autograd::grad({energy}, {theta}, {torch::ones_like(energy)})[0]);
    const Tensor value = on_host(energy.detach());
    if (std::isfinite(value.sum().item<double>() + slope.sum().item<double>()))
      return {value, slope};
    const Tensor fails = ~(value + slope.sum(1)).isfinite();
    return {value.masked_fill(fails, HUGE_VAL), slope.masked_fill(fails.unsqueeze(1), 0)};
  } catch (const c10::LinAlgError&) {
    return nowhere();
  } catch (const NumericalError&) {
    return nowhere();
  }
}

Tensor lower_root(const Tensor& root) {
  const Tensor lower = std::get<1>(torch::linalg_qr(root.t())).t();
  return lower * lower.diagonal().sign();
}

// Newton's method, in coordinates that it whitens as it goes. Curvature comes from slopes half a
// unit apart, so a loss with corners does as well as a smooth one.
std::optional<Place> locate(const Landscape& landscape) {
  Tensor centre = on_host(landscape.model.start.detach());
  const std::int64_t size = centre.size(0);
  if (size > most_located) return std::nullopt;
  if (!landscape(centre.unsqueeze(0)).first.isfinite().item<bool>()) {
    const Tensor others = centre + normal({32, size}, torch::kFloat64);
    const auto [least, best] = landscape(others).first.min(0);
    if (!least.isfinite().item<bool>()) return std::nullopt;
    centre = others[best];
  }
  Tensor root = 0.1 * torch::eye(size, torch::kFloat64);
  const Tensor lengths =
      torch::constant_pad_nd(torch::arange(2, -22, -1, torch::kFloat64).exp2(), {1, 0})
          .unsqueeze(1);
  for (int round = 0; round < 100; ++round) {
    const auto [energies, slopes] =
        landscape(centre + 0.5 * torch::cat({root.t(), -root.t(), root.new_zeros({1, size})}));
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
    const auto [least, best] = landscape(trials).first.min(0);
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
