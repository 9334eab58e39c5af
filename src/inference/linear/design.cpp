#include "inference/linear/design.hpp"

namespace gvi::detail {
namespace {

/// Below this, an eigenvalue of the inputs' correlation is rounding.
constexpr double least_eigenvalue = 1e-12;

Tensor with_intercept(const Tensor& map) { return torch::block_diag({map, map.new_ones({1, 1})}); }

}  // namespace

Tensor by_output(const Tensor& map, const Tensor& values) {
  std::vector<std::int64_t> shape = values.sizes().vec();
  shape[0] = -1;
  return map.mm(values.reshape({map.size(1), -1})).view(shape);
}

Design::Design(Tensor inputs, const Tensor& weights) : x(std::move(inputs)) {
  const std::int64_t width = x.size(1);
  const Tensor shares = weights / weights.sum();
  centre = x.t().mv(shares);
  const Tensor covariance = x.new_zeros({width, width});
  const std::int64_t chunk = rows_at_once(width);
  for (std::int64_t first = 0; first < x.size(0); first += chunk) {
    const Tensor some = (x.slice(0, first, first + chunk) - centre)
                            .mul_(shares.slice(0, first, first + chunk).sqrt().unsqueeze(1));
    covariance.addmm_(some.t(), some);
  }
  const Tensor low = x.amin(0);
  const Tensor high = x.amax(0);
  const Tensor variance = covariance.diagonal();
  // The bound of Bhatia and Davis (2000) is met only by a column of two values.
  gap = (high - low) * (variance > (1 - 1e-9) * (high - centre) * (centre - low));
  const Tensor sd = torch::where(high > low, variance.sqrt(), 1);
  correlation = covariance / sd.outer(sd);

  const auto [values, vectors] = torch::linalg_eigh(correlation);
  const Tensor varies = values > least_eigenvalue * values[-1].clamp_min(1);
  is_seen = torch::constant_pad_nd(varies.to(torch::kFloat64), {0, 1}, 1);
  to_standard = with_intercept(vectors * torch::where(varies, values, 1).rsqrt());
  to_block = to_standard / torch::constant_pad_nd(sd, {0, 1}, 1).unsqueeze(1);
  to_seen = to_block * is_seen;
  to_block[width].sub_(centre.matmul(to_block.slice(0, 0, width)));
}

Design Design::as_given(Tensor inputs) {
  Design design;
  design.centre = inputs.new_zeros({inputs.size(1)});
  design.is_seen = torch::constant_pad_nd(design.centre + 1, {0, 1});
  design.to_seen = design.is_seen.diag();
  design.x = std::move(inputs);
  return design;
}

Tensor Design::centred(const Tensor& some) const {
  Tensor rows = x.new_empty({some.size(0), size()});
  Tensor inputs = rows.slice(1, 0, -1);
  torch::sub_out(inputs, some, centre);
  rows.select(1, -1).fill_(1);
  return rows;
}

std::vector<std::int64_t> Design::collinear(const std::vector<std::int64_t>& columns) const {
  if (columns.empty() || is_seen.all().item<bool>()) return {};
  const Tensor index = torch::tensor(columns);
  const auto [values, vectors] =
      torch::linalg_eigh(correlation.index_select(0, index).index_select(1, index));
  const Tensor unseen = vectors * (values <= least_eigenvalue * values[-1].clamp_min(1));
  const Tensor found = index.masked_select(unseen.square().sum(1) > 1e-8);
  return {found.data_ptr<std::int64_t>(), found.data_ptr<std::int64_t>() + found.numel()};
}

}  // namespace gvi::detail
