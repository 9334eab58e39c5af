#include <algorithm>
#include <numeric>
#include <span>

#include "base/error.hpp"
#include "base/seed.hpp"
#include "gvi/gp/layer.hpp"

namespace gvi {
namespace {

constexpr std::int64_t clustered_rows = 20'000;

/// The distinct rows in lexicographic order, evenly thinned if there are very many.
Tensor distinct_rows(const Tensor& x) {
  const std::int64_t width = x.size(1);
  const auto row = [&, data = x.data_ptr<double>()](std::int64_t i) {
    return std::span<const double>(data + i * width, width);
  };
  std::vector<std::int64_t> order(x.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::ranges::lexicographical_compare, row);
  order.erase(std::ranges::unique(order, std::ranges::equal, row).begin(), order.end());
  const std::int64_t stride = (std::ssize(order) + clustered_rows - 1) / clustered_rows;
  return x.index_select(0, torch::tensor(order).slice(0, 0, std::nullopt, stride));
}

/// k-means++ (Arthur and Vassilvitskii 2007), on a fixed random stream.
Tensor kmeans_plus_plus(const Tensor& x, std::int64_t count) {
  std::vector<Tensor> centres{x[x.size(0) / 2]};
  Tensor nearest = (x - centres[0]).square().sum(1);
  while (std::ssize(centres) < count) {
    const double u = static_cast<double>(detail::mix(0, centres.size()) >> 11U) * 0x1p-53;
    const Tensor mass = nearest.cumsum(0);
    const auto pick = (mass <= u * mass[-1]).sum().item<std::int64_t>();
    centres.push_back(x[std::min(pick, x.size(0) - 1)]);
    nearest = torch::minimum(nearest, (x - centres.back()).square().sum(1));
  }
  return torch::stack(centres);
}

}  // namespace

Tensor inducing_points(const Tensor& x, std::int64_t count) {
  detail::positive("gvi::inducing_points", "count", count);
  detail::require(x.dim() == 2 && x.numel() > 0 && x.isfinite().all().item<bool>(),
                  "gvi::inducing_points", "x's shape", x.sizes(),
                  "[rows, inputs], of finite values");
  const Tensor rows = distinct_rows(x.detach().cpu().to(torch::kFloat64).contiguous());
  if (rows.size(0) <= count) return rows.to(x.device());

  const Tensor origin = rows.mean(0);
  const Tensor points = rows - origin;
  Tensor centres = kmeans_plus_plus(points, count);
  for (int round = 0; round < 20; ++round) {
    const Tensor owner = centres.square().sum(1).addmm(points, centres.t(), 1, -2).argmin(1);
    const Tensor members = owner.bincount({}, count).unsqueeze(1);
    const Tensor totals = torch::zeros_like(centres).index_add_(0, owner, points);
    centres = torch::where(members > 0, totals / members.clamp_min(1), centres);
  }
  return (centres + origin).to(x.device());
}

}  // namespace gvi
